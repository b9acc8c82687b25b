//go:build race || msan || asan

package sentry

// Instrumented code needs a processor.
const possible = false
