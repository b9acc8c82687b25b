// Package pmix is a thin binding to a PMIx client, with no policy. Its calls block, and cannot be cancelled.
package pmix

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys/dl"
)

// A Client is this process, as its launcher knows it.
type Client struct {
	self                                                proc
	init, get, put, commit, fence, finalize, name, free dl.Func
}

// guard removes the variables that the library sets as it starts, such as $PMIX_MCA_psec. The last two prefixes are hwloc's.
var guard = dl.Guard{Prefixes: []string{"PMIX_", "HWLOC_", "ZES_"}, Files: []string{"libpmix"}}

// Open loads the library, and connects to the launcher.
func Open(library string) (c *Client, err error) {
	guard.Start(func() { c, err = open(library) })
	return c, err
}

func open(library string) (*Client, error) {
	c := new(Client)
	err := errors.Join(dl.Load("libc.so.6", map[string]*dl.Func{"free": &c.free}), dl.Load(library, map[string]*dl.Func{
		"PMIx_Init": &c.init, "PMIx_Get": &c.get, "PMIx_Put": &c.put, "PMIx_Commit": &c.commit,
		"PMIx_Fence": &c.fence, "PMIx_Finalize": &c.finalize, "PMIx_Error_string": &c.name,
	}))
	if err != nil {
		return nil, err
	}
	return c, c.check("PMIx_Init", c.init.Call(uintptr(unsafe.Pointer(&c.self)), 0, 0, 0, 0))
}

func (c *Client) check(call string, status uintptr) error {
	if int32(status) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s (%d)", call, unix.BytePtrToString(dl.At[byte](c.name.Call(status, 0, 0, 0, 0))), int32(status))
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// Rank returns the rank of this process.
func (c *Client) Rank() int { return int(c.self.rank) }

// Size returns the number of ranks in the job.
func (c *Client) Size() (int, error) {
	word, err := c.lookUp(wildcard, "pmix.job.size", uint32Type)
	return int(uint32(word)), err
}

// Get returns what a rank has Put before a Fence.
func (c *Client) Get(rank int, key string) (string, error) {
	word, err := c.lookUp(uint32(rank), key, stringType)
	if err != nil || word == 0 {
		return "", err
	}
	defer c.free.Call(word, 0, 0, 0, 0)
	return unix.BytePtrToString(dl.At[byte](word)), nil
}

func (c *Client) lookUp(rank uint32, key string, kind uint16) (uintptr, error) {
	whose := c.self
	whose.rank = rank
	var found uintptr
	status := c.get.Call(uintptr(unsafe.Pointer(&whose)), uintptr(unsafe.Pointer(cString(key))), 0, 0, uintptr(unsafe.Pointer(&found)))
	if err := c.check("PMIx_Get of "+key, status); err != nil {
		return 0, err
	}
	defer c.free.Call(found, 0, 0, 0, 0)
	if v := dl.At[value](found); v.kind == kind {
		return v.word, nil
	}
	return 0, fmt.Errorf("PMIx_Get of %s: it has another type", key)
}

// Put stores a text under a key, for the other ranks to Get.
func (c *Client) Put(key, s string) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	data := cString(s)
	pinner.Pin(data)
	v := value{kind: stringType, word: uintptr(unsafe.Pointer(data))}
	return c.check("PMIx_Put", c.put.Call(globalScope, uintptr(unsafe.Pointer(cString(key))), uintptr(unsafe.Pointer(&v)), 0, 0))
}

// Fence returns once all ranks have called it. Get then finds what they have Put.
func (c *Client) Fence() error {
	if err := c.check("PMIx_Commit", c.commit.Call(0, 0, 0, 0, 0)); err != nil {
		return err
	}
	collect := info{value: value{kind: boolType, word: 1}}
	copy(collect.key[:], "pmix.collect")
	return c.check("PMIx_Fence", c.fence.Call(0, 0, uintptr(unsafe.Pointer(&collect)), 1, 0))
}

// Close tells the launcher that this process is done with it.
func (c *Client) Close() error { return c.check("PMIx_Finalize", c.finalize.Call(0, 0, 0, 0, 0)) }
