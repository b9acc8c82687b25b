//go:build !static

package progressthread

import (
	"unsafe"

	_ "github.com/ebitengine/purego" // It makes cgocall work without cgo.
)

// On the thread's own stack, the standard library's cipher can run as it is.
const canDecrypt = true

// The runtime keeps this for such use: see go.dev/issue/67401.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn, arg unsafe.Pointer) int32

// entryAddress is that of a C function in assembly, which passes its argument to watchOnSystemStack.
var entryAddress unsafe.Pointer

type watchCall struct {
	sentry *Thread
	fd     int
}

// watchUnscheduled runs watch as if it were C: without a processor, and on the thread's own stack,
// where checks of the stack always pass. The runtime runs its own monitor under the same conditions.
func (s *Thread) watchUnscheduled() int {
	call := watchCall{sentry: s}
	cgocall(entryAddress, unsafe.Pointer(&call))
	return call.fd
}

//lint:ignore U1000 The assembly calls it.
func watchOnSystemStack(call *watchCall) { call.fd = call.sentry.watch() }
