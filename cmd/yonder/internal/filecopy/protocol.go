// Package filecopy copies whole files to and from `yonder serve`.
//
// The server lends a few slots of memory. The client moves chunks through them,
// and has the server read each from its file or write it there. So the data takes
// the best path there is, and neither end's memory grows with the file.
package filecopy

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

const (
	slots = 4
	chunk = 4 << 20
	// maxName is Linux's limit on a path.
	maxName = 4096
)

// prefix tells this package's calls from others.
const prefix = "cp "

// The steps of a copy, of which a connection has one at a time.
const (
	get    = "get"    // begin to read Name
	put    = "put"    // begin to write Name, or Base within it if it is a folder
	fill   = "fill"   // begin to overwrite the published region Name
	pass   = "pass"   // move the N bytes at Off between the file and the staging region At
	finish = "finish" // compare Sum if the server writes, and end
)

// Names are bytes, since JSON's strings cannot hold every file's.
type request struct {
	Step string      `json:"step"`
	Name []byte      `json:"name,omitempty"`
	Base []byte      `json:"base,omitempty"`
	Size int64       `json:"size,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	At   int64       `json:"at,omitempty"`
	Off  int64       `json:"off,omitempty"`
	N    int64       `json:"n,omitempty"`
	Sum  uint32      `json:"sum,omitempty"`
}

type reply struct {
	Error   string        `json:"error,omitempty"`
	Staging yonder.Handle `json:"staging,omitzero"`
	Name    []byte        `json:"name,omitempty"`
	Size    int64         `json:"size,omitempty"`
	Mode    fs.FileMode   `json:"mode,omitempty"`
	Sum     uint32        `json:"sum,omitempty"`
	Durable bool          `json:"durable,omitempty"`
}

func call(ctx context.Context, p *yonder.Peer, req request) (rep reply, err error) {
	text, _ := json.Marshal(req)
	switch text, err = p.Call(ctx, append([]byte(prefix), text...)); {
	case err != nil:
		return rep, err
	case json.Unmarshal(text, &rep) != nil:
		return rep, notAServer(p)
	case rep.Error != "":
		return rep, fmt.Errorf("%s says: %s", p.Addr(), sanitize.Text(rep.Error))
	}
	return rep, nil
}

func notAServer(p *yonder.Peer) error {
	return fmt.Errorf("%s is a Yonder node, but does not answer as `yonder serve` does", p.Addr())
}
