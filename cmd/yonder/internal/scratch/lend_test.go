package scratch

import (
	"bytes"
	"context"
	"encoding/binary"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
)

// Each client takes a second loan while it has the first, as a bench in both directions does.
func TestBorrowersWaitForEachOther(t *testing.T) {
	s, dial := startServer(t, nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var clients sync.WaitGroup
	for range 12 {
		p := dial(t)
		clients.Go(func() {
			defer p.Close()
			for range 2 {
				if _, err := Borrow(ctx, p, Register, limit/2); err != nil {
					t.Error(err)
				}
				if lent, _ := s.onLoan(); lent > limit {
					t.Errorf("%d bytes are on loan", lent)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	clients.Wait()
}

func TestALoanThatCannotComeIsRefused(t *testing.T) {
	defer func(usual time.Duration) { maxLoanWait = usual }(maxLoanWait)
	maxLoanWait = 20 * time.Millisecond
	_, dial := startServer(t, nil)
	holder := dial(t)
	if _, err := Borrow(t.Context(), holder, Register, limit); err != nil {
		t.Fatal(err)
	}
	for p, waits := range map[*yonder.Peer]bool{holder: false, dial(t): true} {
		_, err := Borrow(t.Context(), p, Register, 8)
		if err == nil || !strings.Contains(err.Error(), "cannot lend") || strings.Contains(err.Error(), "no loan has ended") != waits {
			t.Errorf("one that waits: %v; got %v", waits, err)
		}
	}
}

func TestOneClientsCallsKeepNoOtherWaiting(t *testing.T) {
	var heard sync.WaitGroup
	heard.Add(maxCalls)
	_, dial := startServer(t, func(ctx context.Context, m yonder.Message) bool {
		if !bytes.Equal(m.Data, []byte("hang")) {
			return false
		}
		heard.Done()
		<-ctx.Done()
		return true
	})
	greedy := dial(t)
	for range maxCalls {
		go greedy.Call(t.Context(), []byte("hang"))
	}
	heard.Wait()
	if _, err := CPU(t.Context(), greedy); err == nil || greedy.Err() == nil {
		t.Errorf("a call beyond the limit got %v, and its peer has %v", err, greedy.Err())
	}
	if _, err := Borrow(t.Context(), dial(t), Register, 8); err != nil {
		t.Error(err)
	}
}

func TestAScratchFileNeverHasANameThatOthersCanReach(t *testing.T) {
	s, _ := startServer(t, nil)
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(events)
	if _, err := unix.InotifyAddWatch(events, s.Dir, unix.IN_CREATE); err != nil {
		t.Fatal(err)
	}
	if _, err := Make(s.Node, File, s.Dir, 8); err != nil {
		t.Fatal(err)
	}
	event := make([]byte, 4096)
	if _, err := unix.Read(events, event); err != nil || binary.NativeEndian.Uint32(event[4:])&unix.IN_ISDIR == 0 {
		t.Errorf("the file was made in the shared folder itself: %v", err)
	}
}
