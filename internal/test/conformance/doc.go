// Package conformance holds Yonder to its contract, through the public API and
// between real processes. It has only tests, one file for each part of the
// contract. A new transport adds its lines to routes, and must pass them all.
package conformance
