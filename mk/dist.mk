NFPM_VERSION := v2.48.0
NFPM := .cache/nfpm-$(NFPM_VERSION)/nfpm
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

.PHONY: dist test-install

dist: $(NFPM) ## Build archives, packages and checksums in dist/; PLATFORMS and VERSION may be set
	$(GO) run ./packaging/mkdist -nfpm $(NFPM) -version '$(VERSION)' $(PLATFORMS)

$(NFPM):
	GOBIN=$(abspath $(dir $@)) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

test-install: $(NFPM) ## Install from the .deb, the archive and a git URL into temporary folders, and use each
	NFPM=$(abspath $(NFPM)) $(GO) test -count=1 -timeout 20m -tags install ./interop/install
