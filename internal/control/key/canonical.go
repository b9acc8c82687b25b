package key

import (
	"encoding/binary"
	"fmt"
	"unicode/utf16"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// canonical returns the bytes that a key is derived from, which for text are the same however it was saved
// or pasted. It refuses what is evidently not a key. Its errors never quote the text, which may be a password.
func canonical(secret []byte, source string) ([]byte, error) {
	if len(secret) > maxSize {
		return nil, fmt.Errorf("the key in %s is over the limit of %d bytes", source, maxSize)
	}
	mistake := mistakeInText(secret)
	if text, ok := sanitize.Pasted(replaceLoneSurrogates(secret)); ok {
		secret = []byte(text)
	}
	if mistake == "" && len(secret) >= minSize && isPatterned(secret) {
		mistake = repetition
	}
	if mistake != "" {
		return nil, fmt.Errorf("the key in %s %s; a key is random, as from: yonder key", source, mistake)
	}
	if len(secret) < minSize {
		return nil, fmt.Errorf("the key in %s has %d bytes, and needs %d or more random ones, as from: yonder key", source, len(secret), minSize)
	}
	return secret, nil
}

// mistakeInText applies mistakeIn to a secret that is text, and returns "" for a binary one.
func mistakeInText(secret []byte) string {
	text, ok := sanitize.Pasted(secret)
	if !ok {
		text, ok = sanitize.Pasted(withoutControls(secret))
		ok = ok && len(text) >= minSize
	}
	// Random bytes that begin like UTF-16 decode to characters of three bytes each, which could pass
	// for words. Text in an alphabet does not grow when it is decoded.
	if !ok || len(text) > len(secret) {
		return ""
	}
	return mistakeIn(text)
}

// replaceLoneSurrogates matters only to a binary key that begins like UTF-16 by chance. Such a key is
// decoded as text, in which each lone surrogate counts as one U+FFFD. The decoder in x/text would count
// two low surrogates in a row as one, and so give a stored file another key.
func replaceLoneSurrogates(secret []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		units := make([]uint16, len(secret)/2)
		_, _ = binary.Decode(secret, order, units)
		if len(secret)%2 == 0 && len(units) > 0 && units[0] == '\ufeff' {
			replaced, _ := binary.Append(nil, order, utf16.Encode(utf16.Decode(units)))
			return replaced
		}
	}
	return secret
}
