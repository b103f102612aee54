# From the repository's root: docker build --file deploy/Dockerfile .
FROM python:3.14-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source/packages/runtime "/source[postgresql]"
RUN useradd --create-home --uid 1000 promptward && install --directory --owner promptward /workspace /mlflow

USER promptward
WORKDIR /workspace
EXPOSE 8740
CMD ["promptward", "serve", "--host", "0.0.0.0"]
