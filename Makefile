BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
INSTALLED := .venv/installed
# The real data, if there is a copy. Otherwise the scripts download what they need.
DATA ?= $(or $(JAXSTOP_DATA),$(wildcard ../shared/data))
DATA_FLAG = $(if $(DATA),--data $(DATA))

.PHONY: install demo test test-slow floors lint bench bench-more reproduce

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

test-slow: install
	$(PYTEST) -m slow

# The lowest version of each dependency that pyproject.toml admits, in an environment of its own.
floors: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/floors
	$(BIN)/uv pip install --quiet --python build/floors --resolution lowest-direct --editable '.[tune,examples,test]'
	$(PYTEST:$(BIN)/%=build/floors/bin/%) -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(INSTALLED)-bench
	$(BIN)/python experiments/bench/speed.py $(DATA_FLAG)
	$(BIN)/python experiments/bench/scaling.py

bench-more: $(INSTALLED)-bench
	$(BIN)/python experiments/bench/on_the_job.py $(DATA_FLAG)
	$(BIN)/python experiments/bench/fitting.py
	$(BIN)/python experiments/bench/decisions.py
	$(BIN)/python experiments/bench/early_exit.py
	$(BIN)/python experiments/bench/sweeps.py

reproduce: install
	mkdir -p build
	$(BIN)/jaxstop baseline --histogram build/baseline.png
	$(BIN)/python experiments/estimator_variance.py
	$(BIN)/python experiments/toy.py --plot build/toy.png
	$(BIN)/python experiments/gradient_quality.py --plot build/gradient_quality.png
	$(BIN)/python experiments/online.py
	$(BIN)/python experiments/faces.py --plots build $(DATA_FLAG)
	$(BIN)/python experiments/ojt.py --theorems --plots build $(DATA_FLAG)
