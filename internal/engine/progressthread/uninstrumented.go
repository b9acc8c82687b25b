//go:build !race && !msan && !asan

package progressthread

const supported = true
