package wire

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

var golden = Handle{NodeID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, 0x1122334455667788}

const (
	goldenBinary = "01000102030405060708090a0b0c0d0e0f8877665544332211a0a5979b"
	goldenText   = "yonder-aeaacaqdaqcqmbyibefawdanbyhyq53gkvcdgiqrucszpgy"
)

func TestAHandleHasItsGoldenForms(t *testing.T) {
	assert.Equal(t, "the binary form", hex.EncodeToString(golden.Binary()), goldenBinary)
	assert.Equal(t, "the text", golden.Text(), goldenText)
	assert.Equal(t, "the parsed handle", assert.Must(ParseHandle(golden.Binary()))(t), golden)
}

func TestADamagedBinaryHandleIsRefused(t *testing.T) {
	whole := golden.Binary()
	damaged := [][]byte{append(golden.Binary(), 0)}
	for i := range whole {
		damaged = append(damaged, whole[:i], whole[i+1:])
		for bit := range 8 {
			b := golden.Binary()
			b[i] ^= 1 << bit
			damaged = append(damaged, b)
		}
	}
	for _, b := range damaged {
		if _, err := ParseHandle(b); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%x: %v", b, err)
		}
	}
}

func TestADamagedTextHandleIsRefused(t *testing.T) {
	damaged := []string{goldenText + "a", goldenText + "=", goldenText + "\n" + goldenText}
	for i := range goldenText {
		before, after := goldenText[:i], goldenText[i+1:]
		damaged = append(damaged, before, after, before+after)
		for c := range 256 {
			if text := before + string([]byte{byte(c)}) + after; !strings.EqualFold(text, goldenText) {
				damaged = append(damaged, text)
			}
		}
	}
	for _, text := range damaged {
		if _, err := ParseHandleText([]byte(text)); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestAnEmptyHandleSaysSo(t *testing.T) {
	_, err := ParseHandleText([]byte("\r\n"))
	assert.ErrorSays(t, err, "it is empty")
}

func TestAHandleOfALaterFormatSaysSo(t *testing.T) {
	b := append([]byte{2}, make([]byte, 40)...)
	_, err := ParseHandle(binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
	assert.ErrorSays(t, err, "needs a later Yonder")
}

var pastedHandles = map[string]string{
	"clean":                                 goldenText,
	"LF":                                    goldenText + "\n",
	"CRLF":                                  goldenText + "\r\n",
	"blanks":                                "\n \t" + goldenText + "\u00a0\u200b\n\n",
	"BOM":                                   "\ufeff" + goldenText + "\r\n",
	"UTF-16LE":                              "\xff\xfe" + strings.Join(strings.Split(goldenText+"\r\n", ""), "\x00") + "\x00",
	"UTF-16BE":                              "\xfe\xff\x00" + strings.Join(strings.Split(goldenText+"\r\n", ""), "\x00"),
	"double quotes":                         `"` + goldenText + "\" \r\n",
	"single quotes":                         "'" + goldenText + "'",
	"back quotes":                           "`" + goldenText + "`",
	"curly quotes":                          "“" + goldenText + "”",
	"wrapped":                               goldenText[:5] + " \r\n  " + goldenText[5:9] + "\r" + goldenText[9:],
	"wrapped in quotes":                     `"` + goldenText[:5] + "\n" + goldenText[5:] + `"`,
	"upper case":                            strings.ToUpper(goldenText),
	"wrapped, and then joined with a space": goldenText[:20] + " " + goldenText[20:],
}

func TestAPastedHandleIsTheSameHandle(t *testing.T) {
	for name, text := range pastedHandles {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, "the handle", assert.Must(ParseHandleText([]byte(text)))(t), golden)
		})
	}
}
