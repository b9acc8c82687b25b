// Package region keeps a node's regions: their ids, names, rights and lifetimes.
package region

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// Limits on a table.
const (
	maxRegions = 1 << 20
	maxNames   = 1 << 20
	maxName    = 255
)

// A Table holds the open regions of one node. The zero Table is empty.
type Table struct {
	Index Index

	mu        sync.RWMutex
	byID      map[uint64]*Region
	byName    map[string]*Region
	byAddress []*Region // without the grants
	closed    bool
}

// NewID returns an id for a region. Ids are random, so that a stale one never
// meets a new region and the holder of a grant cannot guess its parent's.
func NewID() uint64 {
	var b [8]byte
	rand.Read(b[:])
	return max(binary.LittleEndian.Uint64(b[:]), 1)
}

// Add makes a region of all of m, which is freed when the region closes or if Add fails.
func (t *Table) Add(id uint64, m *memory.Memory, a access.Set) (*Region, error) {
	m.Offer(a)
	r := &Region{ID: id, Access: a, Memory: m, Bytes: m.Bytes[:len(m.Bytes):len(m.Bytes)], table: t}
	if err := t.insert(r); err != nil {
		m.Free()
		return nil, err
	}
	return r, nil
}

func (t *Table) insert(r *Region) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed || r.parent != nil && t.byID[r.parent.ID] == nil:
		return errs.ErrClosed
	case r.Access&access.Atomic != 0 && !memops.Aligned(r.Bytes):
		return errs.Errorf(errs.ErrMisaligned, "memory that allows atomics must begin on a multiple of 8 bytes")
	case len(t.byID) >= maxRegions:
		return errs.Errorf(errs.ErrTooLarge, "the node has reached its limit of %d regions", maxRegions)
	}
	if t.byID == nil {
		t.byID, t.byName = map[uint64]*Region{}, map[string]*Region{}
	}
	t.byID[r.ID] = r
	if r.Memory.Steady && r.arbiter == nil && r.Access != 0 && r.Size() > 0 {
		t.Index.replace(r.ID, nil, r)
	}
	if p := r.parent; p != nil {
		if p.grants == nil {
			p.grants = map[*Region]struct{}{}
		}
		p.grants[r] = struct{}{}
	} else {
		t.addAddress(r)
	}
	return nil
}

// remove hides r from lookups, and returns its grants, of which there can now be no more.
func (t *Table) remove(r *Region) []*Region {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, r.ID)
	t.Index.replace(r.ID, r, nil)
	if r.parent == nil {
		t.removeAddress(r)
	}
	for _, name := range r.names {
		delete(t.byName, name)
	}
	return slices.Collect(maps.Keys(r.grants))
}

// Get returns the open region with the id, or nil.
func (t *Table) Get(id uint64) *Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// Len counts the open regions.
func (t *Table) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.byID)
}

// Find returns the open region with the name, or nil.
func (t *Table) Find(name string) *Region {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byName[name]
}

// CheckName says why a region could not have the name.
func CheckName(name string) error {
	switch {
	case len(name) > maxName:
		return errs.Errorf(errs.ErrTooLarge, "a name may have %d bytes, and this has %d", maxName, len(name))
	case name == "":
		return fmt.Errorf("the name is empty")
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("a name must be UTF-8 with no control characters")
	}
	return nil
}

// Publish gives r one more name.
func (r *Region) Publish(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	t := r.table
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.byID[r.ID] == nil:
		return errs.ErrClosed
	case t.byName[name] != nil:
		return errs.Errorf(fs.ErrExist, "the name is already taken; it is free again once its region is closed")
	case len(t.byName) >= maxNames:
		return errs.Errorf(errs.ErrTooLarge, "the node has reached its limit of %d names", maxNames)
	}
	t.byName[name] = r
	r.names = append(r.names, name)
	return nil
}

// Close closes every region, and refuses new ones.
func (t *Table) Close() {
	t.mu.Lock()
	t.closed = true
	open := slices.Collect(maps.Values(t.byID))
	t.mu.Unlock()
	for _, r := range open {
		r.Close()
	}
}
