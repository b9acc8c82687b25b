package fabric

import (
	"encoding/binary"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

const (
	// The shared endpoint has so many posts in flight, and so many receives for at most so many bytes.
	sharedPosts, sharedReceives, sharedBytes = 1024, 256, 2 << 20
	// directMessage is what efa-direct can send, where it does not say.
	directMessage = 8 << 10
	// keptAddresses is the number of unused addresses that stay, since a provider may still be sending to them.
	keptAddresses = 64
)

// sharedEndpoint carries the messages of all of a fabric's sessions. It touches no memory but its own buffers.
type sharedEndpoint struct {
	*endpoint
	reserve   int    // of its room, for the sessions that have no send under way
	inject    []byte // as long as a message that can be injected
	addresses map[string]*address
	unused    []*address
	arrivals  []arrival // of the latest poll
}

type address struct {
	name   string
	number uint64
	users  int
}

// An arrival is a message for the engine, which waits in its receive until the lock has been released.
type arrival struct {
	from *session
	op   *operation
	msg  []byte
}

func (e *sharedEndpoint) open(f *fabric) (err error) {
	e.endpoint, err = f.openEndpoint(f.rails[0], sharedPosts, sharedReceives, true)
	if err != nil {
		return err
	}
	info := f.rails[0].info
	e.inject = make([]byte, min(info.MaxInject, smallBuffer))
	e.addresses = map[string]*address{}
	e.reserve = e.room / 2

	size := min(info.MaxTransfer, maxBuffer)
	if limit, err := e.Option(ofi.MaxMessage); err == nil && limit > 0 {
		size = int(min(limit, uint64(size)))
	} else if f.name == efaDirect {
		size = min(size, directMessage)
	}
	if size < smallBuffer {
		return diag.New(diag.FabricProviderMissing, "the messages of %s have only %d bytes", f.label(), size)
	}
	f.offer = endpointOffer{Name: e.Name(), MaxMessage: size, Rails: len(f.rails)}
	return e.listen(e, sharedBytes, sharedReceives)
}

// addressOf returns that of a peer's shared endpoint, for the caller to release.
func (e *sharedEndpoint) addressOf(name []byte) (*address, error) {
	a := e.addresses[string(name)]
	if a == nil {
		number, err := e.Insert(name)
		if err != nil {
			return nil, err
		}
		a = &address{name: string(name), number: number}
		e.addresses[a.name] = a
	}
	a.users++
	e.unused = slices.DeleteFunc(e.unused, func(other *address) bool { return other == a })
	return a, nil
}

func (e *sharedEndpoint) release(a *address) {
	a.users--
	if a.users == 0 {
		e.unused = append(e.unused, a)
	}
	if len(e.unused) > keptAddresses {
		e.Remove(e.unused[0].number)
		delete(e.addresses, e.unused[0].name)
		e.unused = slices.Delete(e.unused, 0, 1)
	}
}

// completed takes a message. Anyone on the network can send one, so one without a session's token is dropped.
func (e *sharedEndpoint) completed(op *operation, n int, err error) {
	if err == nil && n > tokenSize {
		msg := op.Bufs[0][:n]
		from := e.scope.fabric.sessions[binary.LittleEndian.Uint64(msg)]
		if from != nil && from.receive(msg[tokenSize:]) {
			e.arrivals = append(e.arrivals, arrival{from, op, msg[tokenSize:]})
			return
		}
	}
	e.spend(op)
}
