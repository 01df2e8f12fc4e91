# Each target makes the environment that it needs. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# uv installs in seconds; pip is the way round where uv cannot reach the package index.
install = $(1)/bin/uv pip install -q --compile-bytecode -p $(1) $(2) || $(1)/bin/pip install -q $(2)
# An interpreter of one version, from the PATH or pyenv; otherwise uv finds or fetches it.
python_of = $$(PYENV_VERSION=$(1) python$(1) -c 'import sys; print(sys.executable)' 2>/dev/null || echo $(1))
fresh = $(BIN)/uv venv -q --clear -p $(call python_of,$(2)) $(1) && $(BIN)/uv pip install -q --compile-bytecode -p $(1)
PYTEST = -m pytest -q -n 2 --dist loadfile

.PHONY: demo test slow learns lint docs notebooks suites deploy lowest wheel package speed scores learning tables accelerator

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv

$(VENV)/.has-%: pyproject.toml | $(BIN)/uv
	$(call install,$(VENV),-e ".[$*]")
	@touch $@

demo: $(VENV)/.has-plot
	$(BIN)/rlkit train trpo CartPole-v1

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST) -m "not suite and not slow and not learning"

slow: $(VENV)/.has-test
	$(BIN)/python $(PYTEST) -m "slow and not suite and not learning"

# These train for long, so their programs are optimised as a user's are.
learns: $(VENV)/.has-test
	XLA_FLAGS= $(BIN)/python $(PYTEST) -m "learning and not suite"

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_plain.py

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict --quiet

# Add SAVE=--save to keep the new outputs.
notebooks: $(VENV)/.has-notebooks
	$(BIN)/python scripts/run_notebooks.py $(SAVE)

# gymnax pins an older JAX, so it has an environment of its own.
suites: | $(BIN)/uv
	$(call fresh,.venv-suites,3.12) -e ".[atari,envpool,playground,box2d]" pytest minigrid highway-env "shimmy[dm-control]"
	RLKIT_REQUIRE_SUITES=1 .venv-suites/bin/python -m pytest -q -m suite tests/envs/test_suites.py
	$(call fresh,.venv-gymnax,3.11) -e ".[gymnax]" pytest
	RLKIT_REQUIRE_SUITES=1 .venv-gymnax/bin/python -m pytest -q tests/envs/test_gymnax.py

# Export, played by the oldest onnxruntime that the manual promises, in an environment without JAX;
# Minari and MLflow; the manual's commands.
deploy: | $(BIN)/uv
	$(call fresh,.venv-runtime,3.12) "onnxruntime==1.17.0" "numpy<2"
	$(call fresh,.venv-deploy,3.12) -e ".[onnx,plot,video,logs,tune,multi-agent]" pytest "minari[create,hdf5]" mlflow-skinny sqlalchemy alembic
	RLKIT_RUNTIME_PYTHON=$(abspath .venv-runtime/bin/python) .venv-deploy/bin/python -m pytest -q -m suite tests/deploy

# On the oldest Python and the lowest versions that pyproject.toml allows: the mathematics, and
# what leans on the details of other libraries. `TESTS=tests` runs all the quick tests.
TESTS ?= $(addprefix tests/,test_returns.py test_normalization.py test_hyperparameters.py test_saved_runs.py \
	optim storage report deploy/test_noise.py envs/test_vector_pool.py envs/test_masks.py \
	networks/test_fingerprint.py networks/test_nnx_adapter.py \
	$(addprefix training/test_,loop.py tuning.py executors.py accelerators.py kernels.py))
lowest: | $(BIN)/uv
	$(call fresh,.venv-lowest,3.11) --resolution lowest-direct -e ".[test]"
	.venv-lowest/bin/python $(PYTEST) -m "not suite and not slow and not learning" $(TESTS)

wheel: | $(BIN)/uv
	UV=$(abspath $(BIN)/uv) bash scripts/check_package.sh wheel $(call python_of,3.12)

# uv fetches an interpreter that is missing, where it can reach its downloads; conda-forge has one too.
package: export PATH := $(PATH):$(abspath .venv-python3.14/bin)
package: | $(BIN)/uv
	python3.14 -V || ! command -v micromamba || micromamba create -qy -p $(abspath .venv-python3.14) -c conda-forge python=3.14
	UV=$(abspath $(BIN)/uv) bash scripts/check_package.sh all $(foreach version,3.11 3.12 3.13 3.14,$(call python_of,$(version)))

speed: $(addprefix $(VENV)/.has-,plot mujoco atari envpool)
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.time_to_policy
	$(BIN)/python -m benchmarks.replay
	$(BIN)/python -m benchmarks.constraints

scores: $(VENV)/.has-plot $(VENV)/.has-mujoco
	$(BIN)/python -m benchmarks.learning mujoco
	$(BIN)/python -m benchmarks.curves

learning: $(VENV)/.has-plot $(VENV)/.has-tune
	$(BIN)/python -m benchmarks.learning classic
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.real_units rlkit

tables: $(VENV)/.has-plot
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m scripts.write_reference

# With EXTRA=cuda or EXTRA=tpu it installs JAX for that hardware first.
accelerator: $(VENV)/.has-test $(if $(EXTRA),$(VENV)/.has-$(EXTRA))
	$(BIN)/python -m benchmarks.accelerator
