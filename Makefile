# Each target makes its own virtual environment, and needs only Python 3.11+ and make.
SHELL = bash
.SHELLFLAGS = -o pipefail -c
PYTHON ?= python3
VENVS ?= .venv
EXTRAS ?= dask,numpyro,blackjax,pymc,bambi,stan,emcee
PYTEST = -m pytest -n auto --dist loadgroup $(PYTEST_ARGS)

comma = ,
extras_test = [test,$(EXTRAS)]
extras_lint = [lint]
extras_bench = [$(EXTRAS)]

CORE = -m "not slow and not engine" --ignore tests/backends

.PHONY: demo test test-slow test-core test-lowest test-windows lint bench api

demo: $(VENVS)-demo/ready
	$(<D)/bin/python vignettes/mvn_test_quantities.py

test: $(VENVS)-test/ready
	$(<D)/bin/python $(PYTEST) -m "not slow"

test-slow: $(VENVS)-test/ready
	$(<D)/bin/python $(PYTEST) -m slow

test-core: $(VENVS)-test/ready
	$(<D)/bin/python $(PYTEST) $(CORE)

# The oldest version of each dependency that setup.cfg allows. Use the oldest Python too.
test-lowest: $(VENVS)-lowest/ready
	$(<D)/bin/python $(PYTEST) -m "not slow"

# Needs Wine and micromamba. Python 3.12 calls functions that Wine 8 lacks.
WINDOWS = $(abspath $(VENVS)-windows)
WINE = WINEPREFIX=$(WINDOWS)/wine WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=" WINEDEBUG=-all wine
test-windows: $(VENVS)-windows/ready
	$(WINE) $(WINDOWS)/python/python.exe -m pytest $(CORE) $(PYTEST_ARGS) </dev/null 2>&1 | cat

lint: $(VENVS)-lint/ready
	$(<D)/bin/ruff check .
	$(<D)/bin/ruff format --check .
	$(<D)/bin/mypy sbcframe backends

bench: $(VENVS)-bench/ready
	$(<D)/bin/python -m benchmarks $(TOPICS)

api: $(VENVS)-test/ready
	$(<D)/bin/python docs/build_api.py

$(VENVS)-lowest/ready: $(VENVS)-uv/ready
	$(PYTHON) -m venv $(@D)
	$(<D)/bin/uv pip compile --quiet --python $(@D) --resolution lowest-direct setup.cfg \
		$(addprefix --extra ,$(subst $(comma), ,$(EXTRAS))) --output-file $(@D)/lowest.txt
	$(<D)/bin/uv pip install --quiet --python $(@D) --requirement $(@D)/lowest.txt --editable ".[test]"
	touch $@

$(VENVS)-windows/ready: $(VENVS)-uv/ready
	micromamba create --yes --quiet --platform win-64 --prefix $(WINDOWS)/python -c conda-forge python=3.11
	$(<D)/bin/uv pip install --quiet --target $(WINDOWS)/python/Lib/site-packages --python-version 3.11 \
		--python-platform x86_64-pc-windows-msvc --requirement setup.cfg --extra test
	echo "Z:$(CURDIR)" > $(WINDOWS)/python/Lib/site-packages/sbcframe.pth
	$(WINE) wineboot --init
	cp $(WINDOWS)/python/ucrtbase.dll $(WINDOWS)/wine/drive_c/windows/system32/
	touch $@

$(VENVS)-uv/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	touch $@

$(VENVS)-%/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".$(extras_$*)"
	touch $@
