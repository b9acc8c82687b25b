package filecopy

import (
	"cmp"
	"hash/crc32"
	"sync"
)

// A checksum is the CRC-32C of a file whose chunks come in any order. A CRC is linear, so
// that of the whole is the sum of those of its chunks, each multiplied by x to the bits after it.
type checksum struct {
	size int64
	// polynomial makes it another CRC, if it is set.
	polynomial uint32

	mu    sync.Mutex
	sum   uint32
	bytes int64
}

func (c *checksum) add(b []byte, off int64) {
	polynomial := cmp.Or(c.polynomial, crc32.Castagnoli)
	part := crc32.Checksum(b, crc32.MakeTable(polynomial))
	const xToThe8 = 1 << (31 - 8)
	for after, power := c.size-off-int64(len(b)), uint32(xToThe8); after > 0; after, power = after>>1, multiply(power, power, polynomial) {
		if after&1 != 0 {
			part = multiply(part, power, polynomial)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sum ^= part
	c.bytes += int64(len(b))
}

// result also reports whether the chunks have come to the file's size.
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
