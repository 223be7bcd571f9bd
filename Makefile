BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
INSTALLED := .venv/installed
# The real data, if there is a copy. Otherwise the scripts download what they need.
DATA ?= $(or $(JAXSTOP_DATA),$(wildcard ../shared/data))
DATA_FLAG = $(if $(DATA),--data $(DATA))

.PHONY: install demo docs test test-quick test-slow floors newest lint bench bench-more gpu-compile gpu-check reproduce

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	python3 -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev,tune,examples]'
	touch $@

$(INSTALLED)-bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

demo: install
	@$(BIN)/jaxstop baseline
	@$(BIN)/python experiments/demo.py

test: install
	$(PYTEST) -m 'not slow'

# The parts that compile little, for use between edits.
test-quick: install
	$(PYTEST) -m 'not slow' tests/test_api.py tests/traces tests/io tests/runtime tests/policies \
		tests/llm/test_logs.py tests/adapters/test_outputs.py tests/adapters/test_recorder.py

test-slow: install
	$(PYTEST) -m slow

# The lowest version of each dependency that pyproject.toml admits, in an environment of its own.
floors: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/floors
	$(BIN)/uv pip install --quiet --python build/floors --resolution lowest-direct --editable '.[tune,examples,test]'
	$(PYTEST:$(BIN)/%=build/floors/bin/%) -m 'not slow'

# The newest JAX, which needs a newer Python than jaxstop does. uv finds one, or fetches it.
newest: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python '>=3.12' build/newest
	$(BIN)/uv pip install --quiet --python build/newest --upgrade --editable '.[tune,examples,test]'
	$(PYTEST:$(BIN)/%=build/newest/bin/%) -m 'not slow'

$(INSTALLED)-docs: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	touch $@

# It fails on a broken link.
docs: $(INSTALLED)-docs
	$(BIN)/mkdocs build --config-file .mkdocs.yml

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(INSTALLED)-bench
	$(BIN)/python experiments/bench/speed.py $(DATA_FLAG)
	$(BIN)/python experiments/bench/scaling.py
	$(BIN)/python experiments/bench/searches.py $(DATA_FLAG)

bench-more: $(INSTALLED)-bench
	$(BIN)/python experiments/bench/on_the_job.py $(DATA_FLAG)
	$(BIN)/python experiments/bench/fitting.py
	$(BIN)/python experiments/bench/decisions.py
	$(BIN)/python experiments/bench/early_exit.py
	$(BIN)/python experiments/bench/sweeps.py

# CUDA's compiler takes 1.6 GB, so it has an environment of its own. It needs Linux, and no card.
build/cuda/installed: pyproject.toml
	python3 -m venv build/cuda
	build/cuda/bin/python -m pip install --quiet --editable .
	build/cuda/bin/python -m pip install --quiet nvidia-cuda-nvcc nvidia-nvvm \
		jax-cuda13-plugin==$$(build/cuda/bin/python -c 'import jaxlib; print(jaxlib.__version__)')
	touch $@

gpu-compile: build/cuda/installed
	build/cuda/bin/python experiments/gpu/compile_fused.py
	build/cuda/bin/python experiments/gpu/compile_xla.py

# It installs nothing, as a machine with a card often has no network. Give PYTHON to choose one.
PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
gpu-check:
	$(PYTHON) experiments/gpu/check.py $(if $(OUT),--out $(OUT)/gpu-check.md)

reproduce: install
	mkdir -p build
	$(BIN)/jaxstop baseline --histogram build/baseline.png
	$(BIN)/python experiments/estimator_variance.py
	$(BIN)/python experiments/toy.py --plot build/toy.png
	$(BIN)/python experiments/gradient_quality.py --plot build/gradient_quality.png
	$(BIN)/python experiments/online.py
	$(BIN)/python experiments/faces.py --plots build $(DATA_FLAG)
	$(BIN)/python experiments/ojt.py --theorems --plots build $(DATA_FLAG)
