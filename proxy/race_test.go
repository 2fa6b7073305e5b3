//go:build race

package proxy_test

// Under the race detector, sync.Pool drops a share of what it is given.
const allowedAllocations = 100
