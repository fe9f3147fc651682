# The front door. Meson does the building; docs/development.md describes each target.

PREFIX ?= /usr/local
CASES ?= deb apparmor source
FUZZ_SECONDS ?= 60
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)

VENV = build/venv
TOOLS = $(VENV)/installed

.PHONY: all try test test-slow test-lab test-kubernetes test-install lint format fuzz soak bench image install uninstall deb clean
.NOTPARALLEL:

all: build/build.ninja
	ninja -C build

build/build.ninja:
	@command -v meson >/dev/null || { echo "Meson is missing: run scripts/install-packages build" >&2; exit 1; }
	meson setup build

$(TOOLS): scripts/requirements.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

try:
	scripts/install-packages build run
	$(MAKE) --no-print-directory all
	build/cordon setup
	examples/first-run

test:
	scripts/install-packages build run test lint
	$(MAKE) --no-print-directory $(TOOLS)
	@$(VENV)/bin/python scripts/run-tests $(STAGES)

test-slow:
	$(MAKE) --no-print-directory test STAGES=slow

test-lab:
	scripts/install-packages build run lab
	$(MAKE) --no-print-directory all $(TOOLS)
	build/cordon setup
	@$(VENV)/bin/python tests/lab/lab test $(LAB)

test-kubernetes: image
	scripts/install-packages test kubernetes
	$(MAKE) --no-print-directory $(TOOLS)
	$(VENV)/bin/python tests/kubernetes/download
	$(VENV)/bin/pytest -m slow tests/e2e/test_deploy.py

test-install: $(if $(filter deb apparmor,$(CASES)),deb)
	scripts/install-packages run deb $(if $(filter test,$(CASES)),build test lint)
	$(if $(filter deb,$(CASES)),lintian --fail-on error --fail-on warning build/deb/*.changes)
	tests/install/run $(CASES)

lint:
	scripts/install-packages build test lint
	$(MAKE) --no-print-directory $(TOOLS)
	scripts/lint $(FILES)

format:
	scripts/install-packages lint
	$(MAKE) --no-print-directory $(TOOLS)
	scripts/lint --fix $(FILES)

fuzz:
	scripts/install-packages build test
	$(PYTHON) scripts/run-tests sanitizer-build
	set -f; $(PYTHON) scripts/fuzz --seconds $(FUZZ_SECONDS) $(if $(FUZZ_JOBS),--jobs $(FUZZ_JOBS)) $(FUZZ_TARGETS)

soak:
	scripts/install-packages build run test
	$(MAKE) --no-print-directory all $(TOOLS)
	build/cordon setup
	$(VENV)/bin/python tests/soak/run $(SOAK)

bench:
	scripts/install-packages build run test bench
	$(MAKE) --no-print-directory all $(TOOLS)
	build/cordon setup
	$(VENV)/bin/python bench/run $(BENCHMARKS)

image:
	scripts/install-packages build run image
	$(MAKE) --no-print-directory all
	build/cordon setup
	deploy/image/make-image build build/image.oci.tar

install:
	DESTDIR="$(DESTDIR)" scripts/install add "$(PREFIX)"

uninstall:
	DESTDIR="$(DESTDIR)" scripts/install remove "$(PREFIX)"

deb:
	scripts/install-packages build deb
	scripts/make-deb

clean:
	rm -rf build
