//go:build !race

package proxy_test

const allowedAllocations = 0
