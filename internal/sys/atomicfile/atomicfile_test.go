package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"testing"
)

// Each case runs on a nameless file, and on one with a temporary name, as a file system without O_TMPFILE has it.
func TestAFileAppearsWholeOrLeavesNothing(t *testing.T) {
	for _, named := range []bool{false, true} {
		for _, c := range []struct {
			old, want string
			end       func(*File) error
			err       error
		}{
			{"", "new", (*File).Create, nil},
			{"", "new", (*File).Replace, nil},
			{"old", "old", (*File).Create, fs.ErrExist},
			{"old", "new", (*File).Replace, nil},
			{"old", "old", func(*File) error { return nil }, nil},
		} {
			folder := t.TempDir()
			dir, _ := os.Open(folder)
			f, err := New(dir, "f", 3, 0o600)
			if err != nil {
				t.Fatal(err)
			}
			if named && f.temporary == "" {
				name := temporaryName()
				err = f.link(name)
				f.temporary = name
			}
			if c.old != "" {
				err = errors.Join(err, os.WriteFile(folder+"/f", []byte(c.old), 0o600))
			}
			if _, writeErr := f.WriteAt([]byte("new"), 0); errors.Join(err, writeErr) != nil {
				t.Fatal(err, writeErr)
			}
			before, _ := os.ReadFile(folder + "/f")
			err = c.end(f)
			f.Close()
			after, _ := os.ReadFile(folder + "/f")
			if entries, _ := os.ReadDir(folder); !errors.Is(err, c.err) || string(before) != c.old || string(after) != c.want || len(entries) != 1 {
				t.Errorf("named %v, over %q: got %v, %q and then %q, in %v", named, c.old, err, before, after, entries)
			}
		}
	}
}
