package wire

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
)

// A FabricOffer begins the trial of the fabric path. The dialler's first provider that the other end has is taken.
type FabricOffer struct {
	Providers []string `json:"providers"`
	// Spares are those of them to take only if the ends share no other.
	Spares []string `json:"spares,omitempty"`
}

// A FabricPort is an end's shared endpoint, and what its provider can do there.
type FabricPort struct {
	Name  []byte `json:"name"`
	Slot  int    `json:"slot"` // the largest message that it receives
	Rails int    `json:"rails"`
	// RMA has the classes that the provider may be asked for, and Native those of them that its device does.
	RMA    access.Set `json:"rma"`
	Native access.Set `json:"native"`
	Chunks bool       `json:"chunks,omitempty"`
	// Kernel is set if the provider reaches into the other processes that run on it.
	Kernel string `json:"kernel,omitempty"`
	// Refusals say, by class, why it is not native.
	Refusals map[access.Set]diag.Finding `json:"refusals,omitempty"`
}

// A FabricNote is a request, the answer to one, or news. Pipe is the number that its dialler has given it.
type FabricNote struct {
	ID     uint64 `json:"id,omitempty"`
	Answer bool   `json:"answer,omitempty"`
	Pipe   uint32 `json:"pipe,omitempty"`

	// Connect has the names of a pipe's endpoints. The answer has those of the far ones, and the Keys of a pad.
	Connect [][]byte `json:"connect,omitempty"`
	// Ready says of each pair of endpoints whether it has passed its trial.
	Ready    []bool        `json:"ready,omitempty"`
	Drop     bool          `json:"drop,omitempty"`     // answered once the pipe's far end is closed
	Dropped  *diag.Finding `json:"dropped,omitempty"`  // why the far end of the receiver's pipe is gone
	Open     uint64        `json:"open,omitempty"`     // a region, answered with Keys
	Withdraw uint64        `json:"withdraw,omitempty"` // a region, answered once it is out of use

	Keys    *FabricKeys   `json:"keys,omitempty"`
	Refusal *diag.Finding `json:"refusal,omitempty"`
}

// FabricKeys open a region to a pipe, for the classes in Serves.
type FabricKeys struct {
	Region uint64     `json:"region"`
	Serves access.Set `json:"serves"`
	Places []Place    `json:"places,omitempty"` // for each endpoint
}

// A Place is where RMA finds registered memory.
type Place struct {
	Address uint64 `json:"address"`
	Key     uint64 `json:"key"`
}

// Sizes of what follows.
const (
	// TokenSize is that of the secret which begins each message to a shared endpoint.
	TokenSize = 8
	// FabricPad is how much of a pad each pair of endpoints has: half to read, and half to write.
	FabricPad   = 64
	ErrandSize  = 50
	ChunkHeader = 12
	BellSize    = 17
)

// After its token, a message is a segment or begins with one of these, which no stream has for a number.
const (
	Knock = 0xf0 + iota
	Welcome
	// The rest begin errands, of which a message may have several.
	AskRead
	AskWrite
	Proceed // the owner is ready for a write's chunks
	Done
	Declined // nothing was done
)

// An Errand is a piece of a large operation that the owner takes part in. The
// owner's words about it repeat it, with another Word.
type Errand struct {
	Word    byte
	End     uint8
	Pipe    uint32
	ID      uint64
	Region  uint64
	Off     uint64
	Size    uint32
	Callers Place
}

// Append appends the errand to b.
func (e Errand) Append(b []byte) []byte {
	le := binary.LittleEndian
	b = le.AppendUint32(le.AppendUint32(append(b, e.Word, e.End), e.Pipe), e.Size)
	for _, word := range [...]uint64{e.ID, e.Region, e.Off, e.Callers.Address, e.Callers.Key} {
		b = le.AppendUint64(b, word)
	}
	return b
}

// Errands yields the whole errands in a message.
func Errands(msg []byte) iter.Seq[Errand] {
	return func(yield func(Errand) bool) {
		for b := msg; len(b) >= ErrandSize && yield(parseErrand(b)); {
			b = b[ErrandSize:]
		}
	}
}

func parseErrand(b []byte) Errand {
	le := binary.LittleEndian
	return Errand{
		Word: b[0], End: b[1], Pipe: le.Uint32(b[2:]), Size: le.Uint32(b[6:]),
		ID: le.Uint64(b[10:]), Region: le.Uint64(b[18:]), Off: le.Uint64(b[26:]), Callers: Place{le.Uint64(b[34:]), le.Uint64(b[42:])},
	}
}

// A Chunk is part of an errand's bytes, in a message on a pipe.
type Chunk struct {
	Errand uint64
	Off    uint32
	Data   []byte
}

// Append appends the chunk to b.
func (c Chunk) Append(b []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(b, c.Errand), c.Off), c.Data...)
}

// ParseChunk decodes a chunk, whose Data is then part of b.
func ParseChunk(b []byte) (Chunk, error) {
	if len(b) < ChunkHeader {
		return Chunk{}, errors.New("a chunk is cut short")
	}
	return Chunk{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint32(b[8:]), b[ChunkHeader:]}, nil
}

// A Bell counts the messages that its sender has sent to the receiver's shared endpoint, and has had from it.
type Bell struct {
	Sent, Received uint64
	// Dozing asks for a bell with the next message.
	Dozing bool
}

// Append appends the bell to b.
func (bell Bell) Append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, bell.Sent), bell.Received)
	if bell.Dozing {
		return append(b, 1)
	}
	return append(b, 0)
}

// ParseBell decodes a bell.
func ParseBell(b []byte) (Bell, error) {
	if len(b) < BellSize {
		return Bell{}, errors.New("a bell is cut short")
	}
	return Bell{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:]), b[16] != 0}, nil
}
