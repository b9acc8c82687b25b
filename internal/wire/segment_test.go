package wire

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestASegmentHasItsGoldenBytes(t *testing.T) {
	for want, s := range map[string]Segment{
		"03" + "8877665544332211" + "6869": {3, 0x1122334455667788, []byte("hi")},
		"00" + "0000040000000000":          {0, 1 << 18, []byte{}},
	} {
		b := s.Append(nil)
		assert.Equal(t, "the bytes", hex.EncodeToString(b), want)
		if got, err := ParseSegment(b); !reflect.DeepEqual(got, s) || err != nil {
			t.Errorf("%+v came back as %+v, %v", s, got, err)
		}
	}
}

func TestAShortSegmentIsRefused(t *testing.T) {
	for n := range SegmentHeader {
		if _, err := ParseSegment(make([]byte, n)); err == nil {
			t.Errorf("%d bytes were accepted", n)
		}
	}
}
