package key

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// ChildEnvironment returns this process's environment without the key or its path, for a child process.
func ChildEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "YONDER_KEY=") || strings.HasPrefix(pair, "YONDER_KEY_FILE=")
	})
}

// checkIsPath fails if $YONDER_KEY_FILE seems to hold a key in place of a path. Opening that path would show the key
// to audit logs and file servers, so this function only looks for its first element in a listing of the folder.
func checkIsPath(path string) error {
	if _, err := canonical([]byte(path), ""); err != nil {
		return nil
	}
	folder := "."
	if path[0] == '/' {
		folder = "/"
	}
	first, _, _ := strings.Cut(strings.TrimLeft(path, "/"), "/")
	if first == "." || first == ".." {
		return nil
	}
	entries, err := os.ReadDir(folder)
	switch {
	case slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == first }):
		return nil
	case err != nil:
		return errors.New("$YONDER_KEY_FILE looks like a key, which goes in $YONDER_KEY; if it is a path, begin it with ./ or /./")
	}
	return fmt.Errorf("$YONDER_KEY_FILE looks like a key, which goes in $YONDER_KEY, and as a path it names no such file: %w", fs.ErrNotExist)
}
