VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOLANGCI_LINT ?= golangci-lint
FUZZTIME ?= 30s

.PHONY: build demo test test-clients soak fuzz lint bench dist clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/hashfold ./cmd/proxy

demo: build
	bin/hashfold demo

# Tests against every server version that can be had. HASHFOLD_TEST_SERVERS=8.8
# narrows that, and TESTFLAGS=-race adds flags.
test:
	@servers=$${HASHFOLD_TEST_SERVERS-$$(go run ./internal/redisserver/prefetch)} && \
	set -x && HASHFOLD_TEST_SERVERS=$$servers go test $(TESTFLAGS) ./...

# Drives redis-py, ioredis, node-redis and BullMQ. It needs Node.js 20 or later.
test-clients: clients/node_modules
	go test -tags clients -count=1 $(TESTFLAGS) ./clients

clients/node_modules: clients/package.json
	cd clients && npm install --ignore-scripts --no-audit --no-fund
	touch $@

soak:
	HASHFOLD_FAULT_SEEDS=200 go test -v -count=1 -timeout 0 -run TestFaults ./e2e/fault

# Runs each fuzz target for FUZZTIME. go test can fuzz only one at a time.
fuzz:
	@grep -r --include='*_test.go' --exclude-dir=node_modules -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ name; do \
		(set -x; go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$${file%/*}") || exit; \
	done

lint:
	$(GOLANGCI_LINT) run

# PREDIXY=path adds a Predixy binary as a peer. BENCHFLAGS=-help lists the flags.
bench: build
	go run ./bench -hashfold bin/hashfold $(if $(PREDIXY),-predixy '$(PREDIXY)') $(BENCHFLAGS)

dist:
	packaging/dist.sh '$(VERSION)'

clean:
	rm -rf bin dist clients/node_modules
