# The server, PostgreSQL and MLflow. See docs/guides/team.md.
name: promptward

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile

services:
  server:
    build: *build
    restart: unless-stopped
    depends_on:
      database: { condition: service_healthy }
    environment:
      PGPASSWORD: ${PGPASSWORD:?}
      PROMPTWARD_USER: ${PROMPTWARD_USER:?the first reviewer}
      OPENAI_API_KEY:
    volumes:
      - ${WORKSPACE:?the absolute path of a clone of your workspace}:/workspace
    ports:
      - 127.0.0.1:8740:8740

  database:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: promptward
      POSTGRES_DB: prompts
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, promptward]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql
    networks:
      default:
        aliases: ["${DATABASE_HOST:?the host under [store]}"]
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:5432:5432

  mlflow:
    build: *build
    restart: unless-stopped
    working_dir: /mlflow
    command: mlflow server --host 0.0.0.0 --backend-store-uri sqlite:///mlflow.db --allowed-hosts ${MLFLOW_HOST:?}:5000
    volumes:
      - mlflow:/mlflow
    networks:
      default:
        aliases: ["${MLFLOW_HOST:?the host under [mlflow]}"]
    ports:
      - ${BIND_ADDRESS:-127.0.0.1}:5000:5000

volumes:
  database:
  mlflow:
