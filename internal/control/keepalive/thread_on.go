//go:build !race && !msan && !asan

package keepalive

const threadEnabled = true
