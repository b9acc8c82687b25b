package main

import (
	"encoding/binary"
	"hash/crc32"
)

// records holds a log. Each record has a checksum, its text's length, its leader's epoch, and the text.
//
// A power cut may keep any part of a write that was not persisted, and an old leader's records may lie
// beyond a new one's. So the checksum covers all earlier records too, and a log ends at the first that fails it.
type records struct {
	bytes []byte
	texts []string
	sum   uint32
	epoch uint64 // of the last record
}

const headerSize = 16

var le = binary.LittleEndian

func (r *records) add(epoch uint64, text string) {
	body := append(le.AppendUint64(le.AppendUint32(nil, uint32(len(text))), epoch), text...)
	r.sum = crc32.Update(r.sum, crc32.IEEETable, body)
	r.epoch = epoch
	r.bytes = append(le.AppendUint32(r.bytes, r.sum), body...)
	if text != "" {
		r.texts = append(r.texts, text)
	}
}

// parse returns the whole records that b begins with.
func parse(b []byte) (r records) {
	for len(b) >= headerSize {
		end := headerSize + int(le.Uint32(b[4:]))
		if end > len(b) || le.Uint32(b) != crc32.Update(r.sum, crc32.IEEETable, b[4:end]) {
			break
		}
		r.add(le.Uint64(b[8:]), string(b[headerSize:end]))
		b = b[end:]
	}
	return r
}

// newer reports whether r is more recent than other, and so has every committed entry that other has.
func (r records) newer(other records) bool {
	return r.epoch > other.epoch || r.epoch == other.epoch && len(r.bytes) > len(other.bytes)
}
