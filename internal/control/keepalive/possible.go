//go:build !race && !msan && !asan

package keepalive

const threadPossible = true
