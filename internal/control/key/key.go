// Package key finds the shared key, and turns it into TLS.
package key

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf16"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// Limits on a key's bytes.
const (
	minSize = 16
	maxSize = 4096
)

// maxKeys limits those of one node.
const maxKeys = 8

// ErrNoDefault says that no key was given and none could be made.
var ErrNoDefault = errors.New("no key is set, and the default one is unavailable")

// Find returns the given key, or else the first of $YONDER_KEY, the path
// $YONDER_KEY_FILE and the user's key file, which it makes if need be.
func Find(given []byte) (Ring, error) {
	if given != nil {
		return one(given, "Config.Key", false)
	}
	return find(true)
}

// Reread is Find for a node that has its keys from there. It makes none.
func Reread() (Ring, error) { return find(false) }

// Given returns the ring of a program's keys.
func Given(secrets [][]byte) (ring Ring, err error) {
	if len(secrets) == 0 || len(secrets) > maxKeys {
		return nil, fmt.Errorf("a node has 1 to %d keys, not %d", maxKeys, len(secrets))
	}
	ring = make(Ring, len(secrets))
	for i, secret := range secrets {
		if ring[i], err = derive(secret, fmt.Sprintf("argument %d of SetKeys", i+1), false); err != nil {
			return nil, err
		}
	}
	return ring, nil
}

func one(secret []byte, source string, automatic bool) (Ring, error) {
	k, err := derive(secret, source, automatic)
	if err != nil {
		return nil, err
	}
	return Ring{k}, nil
}

func find(first bool) (Ring, error) {
	if text := os.Getenv("YONDER_KEY"); text != "" {
		return one([]byte(text), "$YONDER_KEY", false)
	}
	if path := os.Getenv("YONDER_KEY_FILE"); path != "" {
		if err := checkIsPath(path); err != nil {
			return nil, err
		}
		return load(path, "$YONDER_KEY_FILE ", first, false)
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return nil, fmt.Errorf("%w: %w; set $YONDER_KEY", ErrNoDefault, err)
	}
	path := filepath.Join(dir, "yonder", "key")
	if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) && first {
		// Of many processes that start at once in a shared home directory, the first wins.
		if err := Create(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("%w: %q: %w; set $YONDER_KEY", ErrNoDefault, path, err)
		}
	}
	ring, err := load(path, "", first, true)
	if _, unreadable := errors.AsType[syscall.Errno](err); unreadable {
		return nil, fmt.Errorf("%w: %w; set $YONDER_KEY", ErrNoDefault, err)
	}
	return ring, err
}

// load reads a key file, or a folder of them. Hidden files do not count, as Kubernetes keeps
// its own beside a secret's, and nor do an editor's backups, which would keep an old key alive.
func load(path, origin string, first, automatic bool) (ring Ring, err error) {
	paths := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		paths, automatic = nil, false
		for _, entry := range entries {
			if name := entry.Name(); name[0] != '.' && !strings.HasSuffix(name, "~") {
				paths = append(paths, filepath.Join(path, name))
			}
		}
	}
	if len(paths) == 0 || len(paths) > maxKeys {
		return nil, fmt.Errorf("%s%q is a folder with %d files, and a node has 1 to %d keys", origin, path, len(paths), maxKeys)
	}
	for _, file := range paths {
		source := fmt.Sprintf("%s%q", origin, file)
		// A pipe may bring the first key. To wait for one later would hang a running server.
		if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() && !info.IsDir() && (!first || file != path) {
			return nil, fmt.Errorf("%s is a pipe or a device, which can give only the key that a node starts with", source)
		}
		secret, err := read(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
		// A note among the keys would let in whoever can guess its words.
		if text, ok := sanitize.Pasted(secret); ok && file != path && strings.ContainsFunc(text, unicode.IsSpace) {
			return nil, fmt.Errorf("%s has several words, and is not a key", source)
		}
		k, err := derive(secret, source, automatic)
		if err != nil {
			return nil, err
		}
		ring = append(ring, k)
	}
	return ring, nil
}

func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	secret, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	return secret, errors.Unwrap(err)
}

// canonical makes a key that is text the same however it was saved or pasted, and refuses what is no key.
// Its errors never quote the text, which may be somebody's password.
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
