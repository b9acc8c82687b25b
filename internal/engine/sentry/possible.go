//go:build !race && !msan && !asan

package sentry

const possible = true
