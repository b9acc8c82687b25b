package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"testing"
)

// Each case runs on a nameless file, and on one with a temporary name, as a file system without O_TMPFILE has it.
func TestADraftTakesItsNameWholeOrLeavesNothing(t *testing.T) {
	for _, named := range []bool{false, true} {
		for _, c := range []struct {
			old, want string
			end       func(*Draft) error
			err       error
		}{
			{"", "new", (*Draft).Create, nil},
			{"", "new", (*Draft).Replace, nil},
			{"old", "old", (*Draft).Create, fs.ErrExist},
			{"old", "new", (*Draft).Replace, nil},
			{"old", "old", func(*Draft) error { return nil }, nil},
		} {
			folder := t.TempDir()
			dir, _ := os.Open(folder)
			d, err := New(dir, "f", 3, 0o600)
			if err != nil {
				t.Fatal(err)
			}
			if name := temporaryName(); named && d.temporary == "" {
				err, d.temporary = d.link(name), name
			}
			if c.old != "" {
				err = errors.Join(err, os.WriteFile(folder+"/f", []byte(c.old), 0o600))
			}
			if _, writeErr := d.WriteAt([]byte("new"), 0); errors.Join(err, writeErr) != nil {
				t.Fatal(err, writeErr)
			}
			before, _ := os.ReadFile(folder + "/f")
			err = c.end(d)
			d.Close()
			after, _ := os.ReadFile(folder + "/f")
			if entries, _ := os.ReadDir(folder); !errors.Is(err, c.err) || string(before) != c.old || string(after) != c.want || len(entries) != 1 {
				t.Errorf("named %v, over %q: got %v, %q and then %q, in %v", named, c.old, err, before, after, entries)
			}
		}
	}
}
