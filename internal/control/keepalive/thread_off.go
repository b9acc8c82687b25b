//go:build race || msan || asan

package keepalive

// Instrumented code cannot run without a Go processor, so these builds send no tokens.
const threadEnabled = false
