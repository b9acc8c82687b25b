//go:build race || msan || asan

package keepalive

// Instrumented code needs a processor.
const threadPossible = false
