VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOLANGCI_LINT ?= golangci-lint

.PHONY: build demo test lint bench dist clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/hashfold ./cmd/proxy

demo: build
	bin/hashfold demo

# Tests against every server version that can be had. HASHFOLD_TEST_SERVERS=8.8
# narrows that, and TESTFLAGS=-race adds flags.
test:
	@servers=$${HASHFOLD_TEST_SERVERS-$$(go run ./internal/redisserver/prefetch)} && \
	set -x && HASHFOLD_TEST_SERVERS=$$servers go test $(TESTFLAGS) ./...

lint:
	$(GOLANGCI_LINT) run

# PREDIXY=path adds a Predixy binary as a peer. BENCHFLAGS=-help lists the flags.
bench: build
	go run ./bench -hashfold bin/hashfold $(if $(PREDIXY),-predixy '$(PREDIXY)') $(BENCHFLAGS)

dist:
	packaging/dist.sh '$(VERSION)'

clean:
	rm -rf bin dist
