CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
BIN := .conda/bin
# DOLFINx compiles its forms with the C compiler of the environment.
export PATH := $(CURDIR)/$(BIN):$(PATH)

SLOW_ON_JAX := quantiles or inferred or kernels or mountain or curved or partly_undefined

.PHONY: env demo test test-all peers

env: .conda/installed

demo: env
	$(BIN)/python studies/thermal_fin.py --out out/thermal_fin

test: .conda/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	RETRODICT_ENGINE=tensorflow $(BIN)/pytest -q -n 2 --dist worksteal -m 'not thorough'
	RETRODICT_ENGINE=jax $(BIN)/pytest -q -n 2 --dist worksteal -m both_engines -k 'not ($(SLOW_ON_JAX))'

test-all: test
	RETRODICT_ENGINE=tensorflow $(BIN)/pytest -q -n 2 --dist worksteal -m thorough
	RETRODICT_ENGINE=jax $(BIN)/pytest -q -n 2 --dist worksteal -m both_engines -k '$(SLOW_ON_JAX)'

# The benchmarks' peers have pins of their own, so each gets an environment.
peers: env
	$(BIN)/python -m venv --system-site-packages .peers/tinyda
	.peers/tinyda/bin/pip install -q ray
	.peers/tinyda/bin/pip install -q --no-deps tinyda  # its pins bring NumPy 1, and our solver needs 2
	$(BIN)/python -m venv .peers/numpyro
	.peers/numpyro/bin/pip install -q numpyro blackjax optax scipy
	$(BIN)/python -m venv --system-site-packages .peers/cuqipy
	.peers/cuqipy/bin/pip install -q --no-warn-conflicts cuqipy
	$(BIN)/python -m venv .peers/pod
	.peers/pod/bin/pip install -q torch ezyrb pymor
	$(BIN)/python -m venv .peers/anuga
	.peers/anuga/bin/pip install -q anuga
	$(BIN)/python -m venv .peers/pyvbmc
	.peers/pyvbmc/bin/pip install -q pyvbmc
	$(BIN)/python -m venv .peers/gpry
	.peers/gpry/bin/pip install -q gpry h5py 'numpy==2.3.*'
	$(BIN)/python -m venv .peers/dfols
	.peers/dfols/bin/pip install -q DFO-LS

.conda/created: environment.yml
	$(if $(CONDA),,$(error Install micromamba, mamba or conda, then run make again))
	rm -rf .conda
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.conda" --file environment.yml
	touch $@

.conda/installed: .conda/created pyproject.toml
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.conda/installed-for-tests: .conda/installed
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
