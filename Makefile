PYTHON ?= python3.15
BIN := .venv/bin
INSTALLED := .venv/installed
API_DIRECTORY := out/api
API_MODULES := haarvest $(addprefix haarvest.,batch boosting cascade datasets ensemble errors evaluation imaging opencv \
	progress redaction reports.evaluation reports.inspection skin studio tracking training.options training.verifier video)

.PHONY: install demo docs test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade --editable ".[all]" --group dev
	touch $@

demo: install
	$(BIN)/haarvest detect --draw out \
		"$$($(BIN)/python -c 'from matplotlib import cbook; print(cbook.get_sample_data("grace_hopper.jpg", False))')"

docs: install
	$(BIN)/pdoc --docformat google --no-show-source --output-directory $(API_DIRECTORY) $(API_MODULES)

test: install
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
