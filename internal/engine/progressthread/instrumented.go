//go:build race || msan || asan

package progressthread

// Instrumented code cannot run without a processor, so such a build has no progress thread.
const supported = false
