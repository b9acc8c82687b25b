// Package access names the classes of operation, which are also the rights to a region.
package access

import "strings"

// A Set is a set of classes of operation.
type Set uint8

// The classes of operation.
const (
	Read Set = 1 << iota
	Write
	Atomic

	All = Read | Write | Atomic
)

// String names the classes, as in "read|write".
func (s Set) String() string {
	var names []string
	for i, name := range []string{"read", "write", "atomic"} {
		if s&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if names == nil {
		return "none"
	}
	return strings.Join(names, "|")
}
