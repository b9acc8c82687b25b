// Package conformance checks that Yonder keeps its contract, through the public API and
// between real processes. It has only tests, one file for each part of the
// contract. A new transport adds its routes in routes_test.go, and must pass
// every test on them.
package conformance
