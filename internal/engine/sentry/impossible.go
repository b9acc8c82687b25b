//go:build race || msan || asan

package progressthread

// Instrumented code needs a processor.
const possible = false
