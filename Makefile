# Every target sets up what it needs in .venv. PYTHON=path/to/python uses that environment instead.
FEATURES ?=
OUT ?=
ARGS ?=

ifdef PYTHON
setup = @true
run = PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" "$(PYTHON)"
else
setup = @python3 scripts/setup_venv.py $(1)
run = .venv/bin/python
endif

selection = $(if $(FEATURES),--features "$(FEATURES)")
destination = $(if $(OUT),--out "$(OUT)")
workers = $$($(run) -c "import xdist; print('-n auto')" 2>/dev/null)

.PHONY: demo generate drift test sanitize bench lint format

demo:  ## Generate, compile and run some kernels, and check them
	$(call setup,demo)
	$(run) -m kernloom generate
	$(run) examples/demo.py

generate:  ## Rebuild the kernels from the specs
	$(call setup,)
	$(run) -m kernloom generate $(selection) $(destination)

drift:  ## Fail if generated/ is not what the specs give
	$(call setup,)
	$(run) -m kernloom generate --check $(selection) $(destination)

test:  ## Run the tests: on the fast CPU, on the emulator, and on the GPU if there is one
	$(call setup,test)
	$(run) -m pytest -q $(workers) $(selection) $(ARGS)

sanitize:  ## Run every variant under compute-sanitizer's four tools. ARGS=--all runs every case
	$(call setup,test)
	$(run) scripts/sanitize.py $(ARGS)

bench:  ## Race PyTorch, or NumPy without a GPU
	$(call setup,bench)
	$(run) -m benchmarks $(selection) $(destination) $(ARGS)

lint:
	$(call setup,lint)
	$(run) -m ruff check .
	$(run) -m ruff format --check .
	$(run) -m mypy

format:
	$(call setup,lint)
	$(run) -m ruff check --fix-only .
	$(run) -m ruff format .
