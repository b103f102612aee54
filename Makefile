VENV := .venv
BIN := $(VENV)/bin
LOCAL_UV := .uv/bin/uv
UV ?= $(or $(shell command -v uv),$(LOCAL_UV))
UV_PREREQUISITE := $(filter $(LOCAL_UV),$(UV))

# The tests start hundreds of processes, which would each compile their imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo replay test test-slow test-thorough check bench docs reference recording constraints

demo: $(VENV)/local  ## The main job on the embedded model. For a hosted one: make demo ARGS="--model NAME"
	$(BIN)/promptward demo $(ARGS)

replay: $(VENV)/dev  ## The same from recorded replies, with no download
	$(BIN)/promptward demo --replay

test: $(VENV)/dev
	$(BIN)/pytest --numprocesses auto $(ARGS)

test-slow: $(VENV)/dev $(VENV)/local  ## Needs chromium on PATH, and downloads a 360M model
	$(BIN)/pytest -m slow --numprocesses auto

test-thorough: $(VENV)/dev $(VENV)/local  ## Every test, with those that take too long for CI
	$(BIN)/pytest -m "" --thorough --numprocesses auto

check: $(VENV)/dev $(VENV)/local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: $(VENV)/dev $(VENV)/local  ## The optimizers on real tasks: make bench DATA=DIRECTORY
	PYTHONPATH=tests $(BIN)/python -m benchmarks.optimizers $(DATA) $(ARGS)

docs: $(VENV)/dev  ## Builds the manual in build/site, and fails on a broken link
	$(BIN)/zensical build --clean --strict

reference: $(VENV)/dev  ## After a change to a command, a setting, an error or a public docstring
	PYTHONPATH=tests $(BIN)/python -m support.reference

recording: $(VENV)/local  ## After a change to what the demo sends
	rm -f src/promptward/demo/replies.jsonl
	export PROMPTWARD_RECORD=$(CURDIR)/src/promptward/demo/replies.jsonl PATH=$(CURDIR)/$(BIN):"$$PATH"; \
	cd "$$(mktemp -d)" && promptward demo . && promptward shadow p-2 --last 20

# The lock file is constraints.txt, because uv.lock would name the registry that it was resolved against.
constraints: $(VENV)/pyvenv.cfg  ## Pins each library's latest release
	$(UV) pip compile --quiet --python $(VENV) --upgrade --universal --all-extras --no-header --no-annotate \
		--no-emit-package promptward-runtime pyproject.toml --output-file constraints.txt

$(VENV)/dev $(VENV)/local: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg | $(UV_PREREQUISITE)
	$(UV) pip install --quiet --python $(VENV) --constraints constraints.txt --editable '.[$(@F)]'
	touch $@

# uv finds the interpreter that .python-version names, or downloads it.
$(VENV)/pyvenv.cfg: .python-version | $(UV_PREREQUISITE)
	$(UV) venv --quiet --clear $(VENV)

# From outside the checkout, where a version manager's python3 would follow .python-version and might not have it.
$(LOCAL_UV):
	cd / && python3 -m pip install --quiet --target "$(CURDIR)/.uv" uv \
		|| curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$(CURDIR)/.uv/bin" sh
	@test -x $@ || { echo "Cannot install uv: it needs pip or curl. See https://docs.astral.sh/uv/" >&2; exit 1; }
