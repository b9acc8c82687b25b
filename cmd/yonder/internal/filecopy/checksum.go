package filecopy

import (
	"cmp"
	"hash/crc32"
	"sync"
)

// A checksum is the CRC-32C of a file whose chunks arrive in any order. A CRC is linear, so the CRC
// of the file is the sum of its chunks' CRCs, each multiplied by x to the power of the bits after the chunk.
type checksum struct {
	size int64
	// polynomial, if set, replaces that of CRC-32C.
	polynomial uint32

	mu    sync.Mutex
	sum   uint32
	bytes int64
}

func (c *checksum) add(b []byte, off int64) {
	polynomial := cmp.Or(c.polynomial, crc32.Castagnoli)
	part := crc32.Checksum(b, crc32.MakeTable(polynomial))
	const xToThe8 = 1 << (31 - 8)
	power := uint32(xToThe8)
	for after := c.size - off - int64(len(b)); after > 0; after >>= 1 {
		if after&1 != 0 {
			part = multiply(part, power, polynomial)
		}
		power = multiply(power, power, polynomial)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sum ^= part
	c.bytes += int64(len(b))
}

// result returns the CRC, and whether the chunks add up to the file's size.
func (c *checksum) result() (sum uint32, whole bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sum, c.bytes == c.size
}

// multiply multiplies modulo the CRC's polynomial. The highest bit is the coefficient of 1.
func multiply(a, b, polynomial uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ polynomial&-(b&1)
	}
	return product
}
