package wire

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
)

// A VerbsOffer is what each end says when the trial of the verbs path begins.
type VerbsOffer struct {
	Endpoints []Endpoint `json:"endpoints"`
	// Patience is how long a queue pair may go without progress. The lower of the two counts.
	Patience time.Duration `json:"patience_ns"`
}

// A VerbsVerdict says whether an end has its first pipe, and why another path may be faster.
type VerbsVerdict struct {
	Refusal *diag.Finding `json:"refusal,omitempty"`
	Doubt   *diag.Finding `json:"doubt,omitempty"`
}

// An Endpoint is one address of one port of an RDMA device.
type Endpoint struct {
	Device   string       `json:"device"`
	Port     int          `json:"port"`
	Type     string       `json:"type"`    // infiniband, roce-v2, iwarp or roce-v1
	Address  netip.Prefix `json:"address"` // the GID, or on iWARP an IP address, with the length of its subnet
	LID      uint16       `json:"lid,omitempty"`
	MTU      int          `json:"mtu"`
	Gbps     float64      `json:"gbps"`
	NUMA     int          `json:"numa"`
	Software bool         `json:"software,omitempty"`
}

// What the verbs and fabric paths send aside begins with one of these.
const (
	AsideNote    = 'N'
	AsideSegment = 'S'
	AsideBell    = 'B'
)

// A VerbsNote is a request, the answer to one, or news. Beside ID and Answer, at most one field is set.
type VerbsNote struct {
	ID     uint64 `json:"id,omitempty"`
	Answer bool   `json:"answer,omitempty"`

	Connect  *Connect  `json:"connect,omitempty"` // answered with Accept or Refusal
	Accept   *Accept   `json:"accept,omitempty"`
	Drop     *Drop     `json:"drop,omitempty"` // answered once the pipe's far end is destroyed
	Dropped  *Drop     `json:"dropped,omitempty"`
	Open     *Open     `json:"open,omitempty"` // answered with Keys
	Keys     *Keys     `json:"keys,omitempty"`
	Withdraw *Withdraw `json:"withdraw,omitempty"` // answered once the keys are out of use
	Ack      *Ack      `json:"ack,omitempty"`
	Retry    bool      `json:"retry,omitempty"` // a port has come up

	Refusal *diag.Finding `json:"refusal,omitempty"`
	GiveUp  *diag.Finding `json:"give_up,omitempty"`
}

// Connect asks for the far end of a pipe: a queue pair that carries the sender's work only.
type Connect struct {
	Pipe uint32 `json:"pipe"`
	// From and To are places in the sender's offer and in the receiver's.
	From     int    `json:"from"`
	To       int    `json:"to"`
	MTU      int    `json:"mtu"`
	QP       uint32 `json:"qp"`
	PSN      uint32 `json:"psn"`
	Reads    int    `json:"reads"`
	Messages bool   `json:"messages,omitempty"` // it will carry segments
	Secret   []byte `json:"secret"`             // that rdma_cm's request will hold
}

// Accept describes the far end of a pipe.
type Accept struct {
	QP    uint32 `json:"qp"`
	Port  uint16 `json:"port,omitempty"` // of rdma_cm's listener
	Reads int    `json:"reads"`
	// The pad is PadSize bytes that anyone may read and write.
	Pad    uint64 `json:"pad"`
	PadKey uint32 `json:"pad_key"`
	// Window messages of up to Slot bytes may be unacknowledged.
	Window int `json:"window"`
	Slot   int `json:"slot"`
	// Cramped says why these are smaller than usual.
	Cramped *diag.Finding `json:"cramped,omitempty"`
}

// PadSize is the size of a pad, and the largest MTU.
const PadSize = 4096

// Drop names a pipe. In a Dropped note it is the receiver's, and Cause says why its far end is gone.
type Drop struct {
	Pipe  uint32       `json:"pipe"`
	Cause diag.Finding `json:"cause,omitzero"`
}

// Open asks for a region's keys on some of the owner's devices.
type Open struct {
	Region  uint64   `json:"region"`
	Devices []string `json:"devices"`
}

// Keys are a region's, by device. Closed means that there is no such region.
type Keys struct {
	Region   uint64         `json:"region"`
	Closed   bool           `json:"closed,omitempty"`
	NUMA     int            `json:"numa"`
	ByDevice map[string]Key `json:"by_device,omitempty"`
}

// A Key leads to a region through one device. Refusal says why Serves lacks a
// class, and Unpinned why the region is paged on demand, or on a GPU why the key is not a dma-buf's.
type Key struct {
	Address  uint64        `json:"address,omitempty"`
	Key      uint32        `json:"key,omitempty"`
	Serves   access.Set    `json:"serves"`
	Refusal  *diag.Finding `json:"refusal,omitempty"`
	Unpinned *diag.Finding `json:"unpinned,omitempty"`
	// Durable says that a write is, once a read has followed it. For persistent memory, Cached says why not.
	Durable bool          `json:"durable,omitempty"`
	Cached  *diag.Finding `json:"cached,omitempty"`
}

// Withdraw takes a region's keys back. Unless it is Closed, there are new ones to be had.
type Withdraw struct {
	Region uint64 `json:"region"`
	Closed bool   `json:"closed,omitempty"`
}

// An Ack counts the segments that have been taken from one of the receiver's pipes.
type Ack struct {
	Pipe  uint32 `json:"pipe"`
	Count uint32 `json:"count"`
}

// An Envelope begins each message on a pipe. A segment follows, unless it is only an Ack.
type Envelope struct {
	Pipe uint32
	Ack
}

// EnvelopeSize is the size of an encoded envelope.
const EnvelopeSize = 12

// Put encodes the envelope at the start of b.
func (e Envelope) Put(b []byte) {
	for i, word := range [...]uint32{e.Pipe, e.Ack.Pipe, e.Count} {
		binary.LittleEndian.PutUint32(b[4*i:], word)
	}
}

// ParseEnvelope decodes EnvelopeSize bytes.
func ParseEnvelope(b []byte) Envelope {
	word := binary.LittleEndian.Uint32
	return Envelope{word(b), Ack{word(b[4:]), word(b[8:])}}
}
