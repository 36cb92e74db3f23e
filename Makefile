# The everyday commands. CMake does the building.
PREFIX ?= /usr/local
PYTHON ?= /usr/bin/python3
JOBS ?= $(shell nproc)
SEED ?= 1
export CMAKE_C_COMPILER_LAUNCHER ?= $(shell command -v ccache)
# So that a checkout elsewhere finds the same objects.
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_NOHASHDIR ?= 1
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DCLOCHE_WERROR=$(if $(CI),ON,OFF)
# The end-to-end tests and the peers in the benchmarks need root.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI)
C_FILES = $(shell find include src tests examples bench -name '*.[ch]')
PRETTIER = node_modules/.bin/prettier --log-level warn '**/*.js' 'web/*.{css,html}'

.PHONY: all demo test unit fuzz e2e guards lint format bench soak install uninstall deb clean
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@scripts/fetch-web-packages
	@$(CONFIGURE) -B build -DCLOCHE_TESTS=OFF -DCMAKE_INSTALL_PREFIX=$(PREFIX) >/dev/null
	@cmake --build build -j $(JOBS)

demo: all
	@scripts/install-packages demo
	@examples/demo.sh

test: unit fuzz e2e

unit:
	@scripts/install-packages build test
	@$(CONFIGURE) -B build -DCLOCHE_TESTS=ON -DCMAKE_INSTALL_PREFIX=$(PREFIX) >/dev/null
	@cmake --build build -j $(JOBS) --target unit-tests
	@ctest --test-dir build --output-on-failure --no-tests=error
	@$(MAKE) --no-print-directory build/sanitized
	@ctest --test-dir build/sanitized --output-on-failure --no-tests=error

FUZZ_SECONDS ?= 2
fuzz: build/sanitized
	@printf '%s\n' build/sanitized/bin/fuzz_* | xargs -P $(JOBS) -n 1 scripts/fuzz $(FUZZ_SECONDS)

.PHONY: build/sanitized
build/sanitized:
	@scripts/install-packages build test
	@$(CONFIGURE) -B $@ -DCMAKE_C_COMPILER=clang -DCLOCHE_TESTS=ON -DCLOCHE_SANITIZE=address \
	    -DCLOCHE_FUZZ=ON -DCMAKE_C_FLAGS_RELWITHDEBINFO='-O1 -g1' >/dev/null
	@cmake --build $@ -j $(JOBS) --target unit-tests fuzzers

# pytest, and the clients that the end-to-end tests drive.
build/tools/bin/schemathesis: requirements-test.txt
	@scripts/install-packages test
	$(PYTHON) -m venv build/tools
	build/tools/bin/pip install --quiet -r requirements-test.txt
	@touch $@

node_modules/.package-lock.json: package-lock.json
	@scripts/install-packages node
	npm ci --silent

build/nomad/bin/nomad:
	scripts/fetch-program nomad nomad=1.11

# E2B's SDK needs a later Node.js than Debian 12's.
build/node/bin/node: | node_modules/.package-lock.json
	scripts/fetch-program node 'nodejs>=22.12' -e 'process.exit(+!process.features.require_module)'

# What pip needs to build the Python package, since the tests have no network.
build/wheels: pyproject.toml build/tools/bin/schemathesis
	build/tools/bin/pip download --quiet --dest $@ $$($(PYTHON) -c '$(BUILD_REQUIRES)' <$<)
	@touch $@
BUILD_REQUIRES = import sys, tomllib; \
    print(*tomllib.load(sys.stdin.buffer)["build-system"]["requires"])

# One more than there are CPUs, as the tests often wait. 0 is for none.
WORKERS ?= $(shell expr $(JOBS) + 1)
IN_WORKERS = $(if $(filter 0,$(WORKERS)),,-n $(WORKERS) --dist loadfile --no-loadscope-reorder \
    --max-worker-restart 0)
E2E_NEEDS = build/tools/bin/schemathesis build/wheels build/nomad/bin/nomad build/node/bin/node \
    node_modules/.package-lock.json tested-programs
# Not `all` itself, which an earlier goal may have made before there was an npm for the dashboard.
.PHONY: tested-programs
tested-programs:
	@scripts/install-packages test
	@$(MAKE) --no-print-directory all

e2e: $(E2E_NEEDS)
	$(AS_ROOT) build/tools/bin/python -B -m pytest $(IN_WORKERS) $(PYTEST_ARGS)

# Removes each guard of docs/security.md from a copy, and expects its test to fail.
guards: build/tools/bin/schemathesis
	@scripts/install-packages build test
	$(AS_ROOT) build/tools/bin/python -B tests/guards/run.py $(GUARDS)

# The long forms of the tests of faults, and the rest again under sanitizers. It takes hours.
FAULT_TESTS = $(addprefix tests/e2e/test_,faults.py model.py lying_init.py)
THREADED_TESTS = $(addprefix tests/e2e/test_,server.py rest.py proxy.py fleet.py e2b.py mcp.py \
    opensandbox.py agent.py network.py secrets.py injections.py ports.py nodes.py)
soak: $(E2E_NEEDS)
	$(AS_ROOT) env CLOCHE_SOAK=1 CLOCHE_SEED=$(SEED) build/tools/bin/python -B -m pytest $(FAULT_TESTS)
	$(AS_ROOT) build/tools/bin/python -B -m pytest -m long
	$(AS_ROOT) scripts/test-sanitized address $(IN_WORKERS)
	$(AS_ROOT) scripts/test-sanitized thread $(IN_WORKERS) $(THREADED_TESTS)
	@$(MAKE) --no-print-directory guards fuzz FUZZ_SECONDS=600
	$(AS_ROOT) scripts/try-in-bare-debian demo test

build/lint/bin/ruff: requirements-lint.txt
	@scripts/install-packages lint
	$(PYTHON) -m venv build/lint
	build/lint/bin/pip install --quiet -r requirements-lint.txt
	@touch $@

# How many steps the analyser takes in each function. Its own 225000 takes four times as long.
TIDY_NODES ?= 40000
TIDY_DEPTH = $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES))
# Other names for bugprone-reserved-identifier, the costliest check, which each would run again.
TIDY_ALIASES = --checks=-cert-dcl37-c,-cert-dcl51-cpp
# clang-tidy reads a file once for each program that it is compiled for, unless it is told of one.
ONCE_EACH = import json, sys; \
    json.dump(list({each["file"]: each for each in json.load(sys.stdin)[::-1]}.values()), sys.stdout)
lint: build/lint/bin/ruff node_modules/.package-lock.json
	@scripts/install-packages build test lint
	@$(CONFIGURE) -B build/tidy -DCMAKE_C_COMPILER=clang -DCLOCHE_TESTS=ON \
	    -DCLOCHE_SANITIZE=address -DCLOCHE_FUZZ=ON >/dev/null
	@mkdir -p build/tidy/once
	@$(PYTHON) -c '$(ONCE_EACH)' <build/tidy/compile_commands.json \
	    >build/tidy/once/compile_commands.json
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -n 8 \
	    clang-tidy --quiet -p build/tidy/once $(TIDY_ALIASES) $(TIDY_DEPTH) 2>build/tidy.log
	scripts/check-includes
	scripts/generate-python --check
	shellcheck .ci/run scripts/* examples/*.sh src/shell/*.sh src/opensandbox/*.sh src/code/drivers/*.sh \
	    deploy/completions/*.bash
	build/lint/bin/ruff check
	build/lint/bin/ruff format --check
	build/lint/bin/mypy
	node_modules/.bin/eslint
	node_modules/.bin/tsc --checkJs --noEmit --project web
	$(PRETTIER) --check

format: build/lint/bin/ruff node_modules/.package-lock.json
	@clang-format -i $(C_FILES)
	build/lint/bin/ruff format
	scripts/generate-python
	$(PRETTIER) --write

bench: all node_modules/.package-lock.json
	@scripts/install-packages bench
	@$(AS_ROOT) $(PYTHON) -B -m bench $(BENCH)

# A copy of the manifest, which the tests write again as they install elsewhere.
install: all
	cmake --install build
	@cp build/install_manifest.txt build/installed.txt

# Removes what the last install put in place, and Cloche's own folders if they are then empty.
uninstall:
	@test -f build/installed.txt || { echo "nothing was installed from here" >&2; exit 1; }
	sed 's|^|$(DESTDIR)|' build/installed.txt | xargs -d '\n' rm -f
	@sed -nE 's|(/cloche/[^/]+)/[^/]+$$|\1|p; s|/cloche/[^/]+$$|/cloche|p' build/installed.txt | \
	    LC_ALL=C sort -ru | while read -r folder; do rmdir "$(DESTDIR)$$folder" 2>/dev/null || :; done
	@rm build/installed.txt

deb:
	@scripts/install-packages build deb
	@scripts/fetch-web-packages
	@$(CONFIGURE) -B build/deb -DCMAKE_INSTALL_PREFIX=/usr >/dev/null
	@cmake --build build/deb -j $(JOBS) --target package

clean:
	rm -rf build node_modules
