// Package key finds the shared key, and turns it into TLS.
package key

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// Limits on a key's bytes.
const (
	MinSize = 16
	MaxSize = 4096
)

// ErrNoDefault says that no key was given and none could be made.
var ErrNoDefault = errors.New("no key is set, and the default one is unavailable")

// Find returns the given key, or else the first of $YONDER_KEY, the file
// $YONDER_KEY_FILE and the user's key file, which it makes if need be.
func Find(given []byte) (Key, error) {
	if given != nil {
		return derive(given, "Config.Key", false)
	}
	if text := os.Getenv("YONDER_KEY"); text != "" {
		return derive([]byte(text), "$YONDER_KEY", false)
	}
	if path := os.Getenv("YONDER_KEY_FILE"); path != "" {
		secret, err := read(path)
		if err != nil {
			return Key{}, fmt.Errorf("$YONDER_KEY_FILE %q: %w", path, err)
		}
		return derive(secret, fmt.Sprintf("$YONDER_KEY_FILE %q", path), false)
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return Key{}, fmt.Errorf("%w: %w; set $YONDER_KEY", ErrNoDefault, err)
	}
	path := filepath.Join(dir, "yonder", "key")
	secret, err := read(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = create(path); err == nil {
			secret, err = read(path)
		}
	}
	if err != nil {
		return Key{}, fmt.Errorf("%w: %q: %w; set $YONDER_KEY", ErrNoDefault, path, err)
	}
	return derive(secret, fmt.Sprintf("%q", path), true)
}

func read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	secret, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	return secret, errors.Unwrap(err)
}

// create makes the file appear whole or not at all. Of many processes that
// start at once in a shared home directory, the first wins.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	secret := make([]byte, 32)
	rand.Read(secret)
	_, err = fmt.Fprintln(f, hex.EncodeToString(secret))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// canonical makes a key that is text the same however it was saved or pasted.
func canonical(secret []byte, source string) ([]byte, error) {
	if len(secret) > MaxSize {
		return nil, fmt.Errorf("the key in %s is over the limit of %d bytes", source, MaxSize)
	}
	if text, ok := wire.Pasted(secret); ok {
		secret = []byte(text)
	}
	if len(secret) < MinSize {
		return nil, fmt.Errorf("the key in %s has %d bytes, and needs %d or more random ones, as from: openssl rand -hex 32", source, len(secret), MinSize)
	}
	return secret, nil
}
