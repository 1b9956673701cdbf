PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all test-slurm gpu lint

run: .venv/.run
	@$(BIN)/python -m src.train $(ARGS)

test: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

test-all: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "" $(ARGS)

test-slurm: .venv/.test
	tests/common/cluster/one_node.sh $(BIN)/python -m pytest -m "" tests/common/cluster $(ARGS)

# All that needs a GPU. Without one, the first line says so; the last prints the table for docs/benchmarks.md.
gpu: .venv/.test
	$(BIN)/twinrun train trainer.accelerator=gpu trainer.max_epochs=1
	$(BIN)/python -m pytest -m gpu
	$(BIN)/twinrun train -m data.shuffle=true,false trainer.accelerator=cpu,gpu
	$(BIN)/python -m benchmarks.gpu

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each stamp file stands for one set of extras, so `make run` installs no test tools.
.venv/.test: EXTRAS := [test]
.venv/.lint: EXTRAS := [test,lint]
.venv/.run .venv/.test .venv/.lint: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".$(EXTRAS)"
	@touch $@
