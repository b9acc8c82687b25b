//go:build !static

package dl

import (
	"syscall"
	"testing"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestACallPassesSixArgumentsAndReturnsAWord(t *testing.T) {
	var snprintf, strtoul, closeFile Func
	assert.OK(t, Load("libc.so.6", map[string]*Func{"snprintf": &snprintf, "strtoul": &strtoul, "close": &closeFile}))
	out, format := make([]byte, 64), []byte("%lx %lx %lx\x00")
	n := int32(snprintf.Call6(uintptr(unsafe.Pointer(&out[0])), uintptr(len(out)), uintptr(unsafe.Pointer(&format[0])), 1<<63|4, 5, 6))
	assert.Equal(t, "snprintf", string(out[:n]), "8000000000000004 5 6")
	assert.Equal(t, "strtoul", strtoul.Call(uintptr(unsafe.Pointer(&out[0])), 0, 16, 0, 0), 1<<63|4)
	_, errno := closeFile.Try(1<<30, 0, 0, 0, 0)
	assert.Equal(t, "close", errno, syscall.EBADF)
}
