package wire

import "unsafe"

// Words views little-endian bytes as words, and Bytes does the reverse. Both
// are safe on the supported CPUs, which are little-endian and allow unaligned loads.
//
//go:nosplit
//go:norace
func Words(b []byte) []uint64 {
	if len(b) < 8 {
		return nil
	}
	return unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/8)
}

// Bytes views words as their encoding.
func Bytes(w []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(w))), len(w)*8)
}

// WordBytes views one word as its encoding, and nil as nil.
func WordBytes(w *uint64) []byte {
	if w == nil {
		return nil
	}
	return (*[8]byte)(unsafe.Pointer(w))[:]
}
