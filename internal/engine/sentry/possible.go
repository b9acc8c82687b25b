//go:build !race && !msan && !asan

package progressthread

const possible = true
