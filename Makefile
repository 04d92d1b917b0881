PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test unit bench soak generate lock release

demo: $(VENV)/ready ## Try it on a local API server; ARGS=--keep leaves that running
	$(BIN)/guard-defaults demo $(ARGS)

test: $(VENV)/tools ## Lint, types, layers, unit and end-to-end tests; ARGS go to tox
	$(BIN)/tox $(ARGS)

unit: $(VENV)/tools ## Only the unit tests, which start no other program; ARGS go to pytest
	$(BIN)/tox -e unit -- $(ARGS)

bench: $(VENV)/tools ## Measure; tests/bench/README.md says how
	$(BIN)/tox -e bench -- $(ARGS)

soak: $(VENV)/tools ## Two replicas under load and faults; ARGS="--seed 7 --seconds 600"
	$(BIN)/tox -e soak -- $(ARGS)

generate: $(VENV)/ready ## Rewrite the files that are made from the models and the chart
	$(BIN)/python -m hack.generate

lock: $(BIN)/pip ## Pin the dependencies anew; ARGS=--upgrade moves them on
	$(BIN)/pip install --quiet uv
	$(COMPILE) -o requirements.lock
	$(COMPILE) --extra sandbox --group dev -c requirements.lock -o tests/requirements.lock

COMPILE = $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--generate-hashes --no-header --no-annotate $(ARGS)

CONTAINER_TOOL ?= docker
HELM ?= helm
VERSION = $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' manifests/chart/Chart.yaml)
IMAGE = $(REGISTRY)/guard-defaults

release: ## Build and push the image and the chart: REGISTRY=registry.example.com/team
	$(if $(REGISTRY),,$(error say where to push: make release REGISTRY=registry.example.com/team))
	rm -rf dist/chart && mkdir -p dist && cp -R manifests/chart dist/chart
	sed 's|^  repository: ""|  repository: "$(IMAGE)"|' manifests/chart/values.yaml \
		> dist/chart/values.yaml
	$(HELM) package dist/chart --destination dist
	$(CONTAINER_TOOL) build $(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE)) $(BUILD_FLAGS) \
		--tag $(IMAGE):$(VERSION) .
	$(CONTAINER_TOOL) push $(PUSH_FLAGS) $(IMAGE):$(VERSION)
	$(HELM) push $(HELM_PUSH_FLAGS) dist/guard-defaults-$(VERSION).tgz oci://$(REGISTRY)/charts

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"guard-defaults needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/ready: $(BIN)/pip pyproject.toml requirements.lock
	$(BIN)/pip install --quiet -r requirements.lock
	$(BIN)/pip install --quiet -e '.[sandbox]'
	touch $@

$(VENV)/tools: $(BIN)/pip
	$(BIN)/pip install --quiet 'tox>=4.21,<5'
	touch $@
