# Each target sets up .venv by itself, with the versions in constraints.txt.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell sh scripts/find_python.sh $(PYTHON_VERSION))
BIN := .venv/bin
READY := .venv/.ready
# USE_UV=1 installs with uv, which is several times faster, but ignores pip's configuration.
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
# Without cached bytecode, each process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# Each of the two workers has one core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-all test-unit lint drfl srnet20 srnet20-search srnet20-latency-search detectors gpu-check simulation-peers

install: $(READY)

demo: $(READY)
	$(BIN)/fedmask demo

test: $(READY)
	$(PYTEST) -m 'not slow'

test-all: $(READY)
	$(PYTEST)

test-unit: $(READY)
	$(PYTEST) tests/unit

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check

# pfl declares Python below 3.13, and runs unchanged. Add .tools/peers to PYTHONPATH.
simulation-peers: $(READY)
	$(BIN)/python -m pip install --upgrade --no-deps --ignore-requires-python --target .tools/peers \
		pfl==0.6.0 blazefl==3.0.0 multiprocess dill prv-accountant 'dp-accounting<0.6' absl-py \
		dm-tree wrapt

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

$(READY): pyproject.toml constraints.txt .python-version
	$(if $(PYTHON),,$(error Python $(PYTHON_VERSION) was not found; install it with `uv python install $(PYTHON_VERSION)` or from python.org, or pass PYTHON=/path/to/python))
	@# A virtual environment of another Python version is replaced.
	$(BIN)/python --version 2>/dev/null | grep -q ' $(PYTHON_VERSION)\.' || "$(PYTHON)" -m venv --clear .venv
ifdef USE_UV
	$(PIP_INSTALL) uv
	$(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
else
	$(PIP_INSTALL) --editable '.[dev]'
endif
	touch $@

# Reproduce the shipped models in runs/. See docs/models.md.
DATA ?= ../shared/data
WIDER ?= $(DATA)/wider/train
TRAIN_DRFL := $(BIN)/fedmask train $(WIDER) $(DATA)/masks/train model=drfl

drfl: $(READY)
	$(TRAIN_DRFL) --out runs/drfl-0 epochs=32 batch_size=24 optimizer=adam
	$(TRAIN_DRFL) --out runs/drfl-1 start=runs/drfl-0/model.safetensors epochs=20 lr=0.002 seed=1
	$(TRAIN_DRFL) --out runs/drfl-2 start=runs/drfl-1/model.safetensors epochs=20 lr=0.002 seed=2
	$(TRAIN_DRFL) --out runs/drfl-3 start=runs/drfl-2/model.safetensors 'prune=[48,48,64]' \
		start_size=320 'augment.zoom=[0.96,4]' epochs=9 batch_size=24 lr=0.0015 seed=3
	$(TRAIN_DRFL) --out runs/drfl start=runs/drfl-3/model.safetensors \
		'augment.zoom=[1.05,4.2]' epochs=39 batch_size=24 lr=0.0018 seed=4 compile=true
	$(BIN)/fedmask export runs/drfl/model.safetensors --out runs/drfl.onnx \
		--calibrate $(WIDER) --calibrate $(DATA)/masks/train

srnet20-search: $(READY)
	$(BIN)/fedmask search $(DATA)/masks/train --out runs/search model.size=48

# A short search within two thirds of the shipped classifier's latency. See docs/search.md.
srnet20-latency-search: $(READY)
	$(BIN)/fedmask search $(DATA)/masks/train $(DATA)/crops/train --out runs/latency-search \
		space=full start=fedmask/weights/srnet20.safetensors holdout=0.05 epochs=2 batch_size=32 \
		lr=0.001 candidates=40 trials.epochs=1 trials.epoch_size=1536 trials.lr=0.0003

srnet20: $(READY)
	$(BIN)/fedmask train $(WIDER) $(DATA)/crops/train --out runs/start model.size=48 draw_masks=1 \
		holdout=0.02 epochs=5 optimizer=muon batch_size=128 lr=0.005
	$(BIN)/fedmask simulate $(DATA)/masks/train $(DATA)/crops/train --out runs/srnet20-0 \
		start=runs/start/model.safetensors start_size=64 holdout=0 dev=0.05 rounds=70 keep_adam=true
	$(BIN)/fedmask simulate $(DATA)/masks/train $(DATA)/crops/train --out runs/srnet20-1 \
		start=runs/srnet20-0/model.safetensors holdout=0 dev=0.05 rounds=1 lr=0.0002 \
		strategy=fedavg seed=1
	$(BIN)/fedmask simulate $(DATA)/masks/train $(DATA)/crops/train --out runs/srnet20 \
		start=runs/srnet20-1/model.safetensors holdout=0 dev=0.05 rounds=8 lr=0.002 \
		augment.degrade=0.5 seed=2
	$(BIN)/fedmask export runs/srnet20/model.safetensors --out runs/srnet20.onnx \
		--calibrate $(DATA)/masks/train

# The small one-network detectors, each trained for the same time. See docs/detectors.md.
DETECTORS := $(foreach name,am_nfpn fmd_yolo rhf,runs/$(name)_small/model.safetensors)

detectors: $(DETECTORS)
	$(BIN)/python -m benchmarks.detectors $(DATA)/masks/val/md3 $(DETECTORS)

$(DETECTORS): runs/%/model.safetensors: | $(READY)
	$(BIN)/fedmask train $(DATA)/masks/train/md3 --out runs/$* model=$* minutes=30
