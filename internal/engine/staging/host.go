package staging

import (
	"sync"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/memory/device"
)

// A hostStage is for when neither end is a GPU's.
type hostStage struct{ bytes []byte }

var hostStages = sync.Pool{New: func() any {
	b := make([]byte, device.StageSize+device.Block)
	return &hostStage{b[-uintptr(unsafe.Pointer(&b[0]))%device.Block:][:device.StageSize]}
}}

func (s *hostStage) Bytes() []byte      { return s.bytes }
func (*hostStage) Copy(dst, src []byte) { copy(dst, src) }
func (*hostStage) Wait() error          { return nil }
func (s *hostStage) Release()           { hostStages.Put(s) }
