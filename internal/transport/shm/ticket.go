package shm

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/yonder-rdma/yonder/internal/memory"
)

// A ticket names two descriptors that the owner has sent: the board with a region's
// stamp, and the region's memfd or the lease of a GPU's memory. Its text is the
// number that they were sent under, the stamp's slot and its live value, and for a
// GPU the handle, with a space after each but the last.
type ticket struct {
	stamp  memory.StampRef
	fd     int
	handle []byte
}

// issue sends a ticket's descriptors, and returns its text.
func (m *mapper) issue(t ticket) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.exported++
	number := strconv.Itoa(m.exported)
	text := fmt.Appendf(nil, "%s %d %d", number, t.stamp.Slot, t.stamp.Live)
	if t.handle != nil {
		text = append(append(text, ' '), t.handle...)
	}
	return text, send(m.socket, []byte(number), t.stamp.Board, t.fd)
}

// redeem returns the ticket with a text. The caller holds the lock, and closes both descriptors.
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

// claim returns the descriptors that were sent under a number. They came before the answer that holds it.
func (m *mapper) claim(number string) ([]int, error) {
	for len(m.early) < maxEarly {
		if fds, ok := m.early[number]; ok {
			delete(m.early, number)
			return fds, nil
		}
		other, fds, err := receive(m.socket)
		if err != nil {
			return nil, err
		}
		closeAll(m.early[string(other)])
		m.early[string(other)] = fds
	}
	return nil, errors.New("the peer sends descriptors that were not asked for")
}
