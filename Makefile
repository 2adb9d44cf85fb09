# ARGS="key=value ..." goes on to the command. PYTHON=path uses that Python in place of .venv.
ARGS ?=
PARTITION ?=
MINUTES ?= 60
GPUS ?= 1
DEVICES ?= 2

ifdef PYTHON
READY := check-python
else
PYTHON := .venv/bin/python
READY := .venv/.ready
endif
PAPER = $(PYTHON) sweep.py experiment=paper
SUPPORTED = import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))

.DEFAULT_GOAL := help
.PHONY: help run test test-all test-slurm test-gpu lint format paper quick suite sweep-alpha sweep-beta sweep-k ddp slurm \
	report bench install check-python

help: ## show these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' Makefile

run: $(READY) ## train GPT-2 on chain of thought, and evaluate it on scaled latents
	$(PYTHON) train.py task=cot shift=scale beta=1.5 $(ARGS)

test: $(READY) ## run the quick tests; they need no GPU, network or SLURM
	$(PYTHON) -m pytest -n 2 --dist worksteal $(ARGS)

test-all: $(READY) ## the same, and the slow ones, which start many processes or whole experiments
	$(PYTHON) -m pytest -n 2 --dist worksteal -m 'not slurm and not gpu' $(ARGS)

test-slurm: $(READY) ## test on a SLURM of its own; needs Debian's slurmctld slurmd slurm-client munge
	$(PYTHON) -m pytest -m slurm $(ARGS)

test-gpu: $(READY) ## test on CUDA, and on NCCL if there are two GPUs; it fails with none
	$(PYTHON) -m pytest -m gpu -rs $(ARGS)

lint: $(READY) ## ruff on all code, mypy on the source, and the order of imports between folders
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-cache

format: $(READY) ## sort imports and format the code
	$(PYTHON) -m ruff check --select I --fix .
	$(PYTHON) -m ruff format .

paper: $(READY) ## the paper's three figures and its claims, over five seeds
	$(PAPER) $(ARGS)

quick: $(READY) ## the same figures from two seeds and short trainings
	$(PYTHON) sweep.py experiment=quick $(ARGS)

suite: $(READY) ## a card of eight tasks for one model, such as ARGS="model=normfree"
	$(PYTHON) sweep.py experiment=suite $(ARGS)

sweep-k: $(READY) ## figure 1 alone
	$(PAPER) only=range $(ARGS)

sweep-alpha: $(READY) ## figure 2 alone
	$(PAPER) only=permute $(ARGS)

sweep-beta: $(READY) ## figure 3 alone
	$(PAPER) only=scale $(ARGS)

report: $(READY) ## rebuild a sweep's report from stored runs, with no training
	$(PAPER) report_only=true $(ARGS)

ddp: $(READY) ## one training on DEVICES=2 GPUs, or CPU processes where there is no GPU
	$(PYTHON) train.py trainer=ddp trainer.devices=$(DEVICES) $(ARGS)

slurm: $(READY) ## `make paper` as a SLURM job array; takes PARTITION=, MINUTES=60 and GPUS=1
	$(PAPER) hydra/launcher=submitit_slurm hydra.launcher.timeout_min=$(MINUTES) \
		$(if $(PARTITION),hydra.launcher.partition=$(PARTITION)) \
		$(if $(filter-out 0,$(GPUS)),trainer=gpu trainer.devices=$(GPUS)) $(ARGS)

bench: $(READY) ## measure the speed targets into benchmarks/results.json
	$(PYTHON) -m benchmarks $(ARGS)

install: $(filter .venv/.ready,$(READY)) ## set up .venv, or with PYTHON= install into that Python
	$(if $(filter check-python,$(READY)),$(PYTHON) -m pip install -e '.[dev]')

check-python:
	@$(PYTHON) -c 'import hydra, pydantic, importlib.util as u; assert u.find_spec("torch")' 2>/dev/null \
		|| { echo "$(PYTHON) lacks this project's packages; run: make install PYTHON=$(PYTHON)" >&2; exit 1; }

.venv/.ready: pyproject.toml constraints.txt
	@.venv/bin/python -m pip --version >/dev/null 2>&1 || { \
		for python in python3 python3.13 python3.12 python3.11 python ""; do \
			[ -n "$$python" ] || { echo "Python 3.11, 3.12 or 3.13 is needed" >&2; exit 1; }; \
			$$python -c '$(SUPPORTED)' 2>/dev/null && break; \
		done; $$python -m venv .venv; }
	.venv/bin/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@
