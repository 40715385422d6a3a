# `make run` and `make test` need only Go. `make help` lists the targets.
GO ?= go
GOLANGCI_VERSION := v2.15.0
GOLANGCI := .cache/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
# The race detector needs a C compiler, so it is on wherever there is one.
RACE ?= $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),-race)
FUZZTIME ?= 60s

.DEFAULT_GOAL := build
.PHONY: build run test lint fuzz generate interop bench clean help

build: ## Build bin/waggle
	CGO_ENABLED=0 $(GO) build -o bin/waggle ./cmd/waggle

run: build ## Start a broker; ARGS are passed to `waggle serve`
	bin/waggle serve $(ARGS)

test: ## Run the Go tests
	$(GO) test $(RACE) ./...

lint: $(GOLANGCI) ## Run the linters
	$(GOLANGCI) run ./...

$(GOLANGCI):
	GOBIN=$(abspath $(dir $@)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

fuzz: ## Run every fuzz target for FUZZTIME each
	@set -e; for dir in $$($(GO) list -f '{{.Dir}}' ./...); do \
		for target in $$(cat "$$dir"/*_test.go 2>/dev/null | sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p'); do \
			echo "$$target in $$dir"; \
			$(GO) test "$$dir" -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s; \
		done; \
	done

generate: ## Rewrite the configuration reference and its JSON Schema
	$(GO) test ./internal/config -run TestGeneratedFiles -update

# The files in mk/ give these two their recipes and prerequisites.
interop: ## Run real clients against the real binary
bench: ## Compare Waggle with other brokers

clean: ## Remove what was built
	rm -rf bin dist

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1	/p' $(MAKEFILE_LIST) | sort -u -k1,1 | expand -t 22

-include $(sort $(wildcard mk/*.mk))
