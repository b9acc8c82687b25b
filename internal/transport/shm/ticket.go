package shm

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/yonder-rdma/yonder/internal/memory"
)

// A ticket names two descriptors that the owner has sent. The first is the shared page that holds
// the region's stamp. The second is the region's memfd, or the lease on its GPU memory.
//
// Its text is "NUMBER SLOT LIVE", followed by " HANDLE" for a GPU. The descriptors were sent
// under NUMBER, and the region is open while the stamp at SLOT has the value LIVE.
type ticket struct {
	stamp  memory.StampRef
	fd     int
	handle []byte
}

// issue sends a ticket's descriptors, and returns its text.
func (m *mapper) issue(t ticket) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tickets++
	number := strconv.Itoa(m.tickets)
	text := fmt.Appendf(nil, "%s %d %d", number, t.stamp.Slot, t.stamp.Live)
	if t.handle != nil {
		text = append(append(text, ' '), t.handle...)
	}
	return text, send(m.socket, []byte(number), t.stamp.Board, t.fd)
}

// redeem parses a ticket's text, and finds its descriptors. The caller holds the lock, and closes both.
func (m *mapper) redeem(text []byte) (ticket, error) {
	number, rest, _ := bytes.Cut(text, []byte(" "))
	fds, err := m.claim(string(number))
	if err != nil {
		return ticket{}, err
	}
	if len(fds) != 2 {
		closeAll(fds)
		return ticket{}, errNoDescriptor
	}
	slotText, rest, _ := bytes.Cut(rest, []byte(" "))
	liveText, handle, _ := bytes.Cut(rest, []byte(" "))
	slot, slotErr := strconv.Atoi(string(slotText))
	live, liveErr := strconv.ParseUint(string(liveText), 10, 64)
	if slotErr != nil || liveErr != nil {
		closeAll(fds)
		return ticket{}, errors.New("the peer's ticket is malformed")
	}
	return ticket{memory.StampRef{Board: fds[0], Slot: slot, Live: live}, fds[1], handle}, nil
}

// claim returns the descriptors that were sent under a number. It need not wait, because the owner sent them before its answer.
func (m *mapper) claim(number string) ([]int, error) {
	for len(m.unclaimed) < maxUnclaimed {
		if fds, ok := m.unclaimed[number]; ok {
			delete(m.unclaimed, number)
			return fds, nil
		}
		other, fds, err := receive(m.socket)
		if err != nil {
			return nil, err
		}
		closeAll(m.unclaimed[string(other)])
		m.unclaimed[string(other)] = fds
	}
	return nil, errors.New("the peer sends descriptors that were not asked for")
}
