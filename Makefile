PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all test-slurm test-torch test-oldest gpu lint

run: .venv/.run
	@$(BIN)/python -m src.train $(ARGS)

test: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

test-all: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "" $(ARGS)

test-slurm: .venv/.test
	tests/common/cluster/one_node.sh $(BIN)/python -m pytest -m "" tests/common/cluster $(ARGS)

# The oldest, a middle and the newest torch, each as TORCH-PYTHON. They are conda-forge's CPU builds, through micromamba.
TORCHES ?= 2.4.1-3.11 2.7.1-3.11 2.14.1-3.13
TORCH_FOLDER ?= .venv/torches
TORCH_TESTS ?= tests/recording tests/diagnosis tests/isolation tests/blaming/test_warm_starts.py

test-torch: .venv/.test $(TORCHES:%=$(TORCH_FOLDER)/%/.test)
	status=0; for torch in $(TORCHES); do \
		echo "torch-Python $$torch"; \
		TWINRUN_OTHER_PYTHON="$(CURDIR)/$(BIN)/python" $(TORCH_FOLDER)/$$torch/bin/python -m pytest $(TORCH_TESTS) $(ARGS) || status=1; \
	done; exit $$status

$(TORCH_FOLDER)/%/.test: pyproject.toml constraints.txt
	test -x $(@D)/bin/python || micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels -c conda-forge \
		pytorch-cpu=$(word 1,$(subst -, ,$*)) python=$(word 2,$(subst -, ,$*)) pip
	grep -v '^torch==' constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet -c $(@D)/constraints.txt -e ".[test]"
	@touch $@

# Each dependency at its lower bound in pyproject.toml. Export and the reading of checkpoints need OLDEST_TORCH=2.7.1.
OLDEST_TORCH ?= 2.4.1
OLDEST := $(TORCH_FOLDER)/oldest-$(OLDEST_TORCH)

test-oldest: $(OLDEST)/.oldest
	$(OLDEST)/bin/python -m pytest -n 2 --dist worksteal $(ARGS)

$(OLDEST)/.oldest: pyproject.toml
	test -x $(@D)/bin/python || micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels -c conda-forge \
		pytorch-cpu=$(OLDEST_TORCH) python=3.11 pip
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' | grep -vE '^(torch|mapie)=' > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet -c $(@D)/constraints.txt -e ".[test]"
	@touch $@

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
