package fabric

import (
	"math/rand/v2"
	"testing"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A rope holds the bells that are on their way, in order.
type rope struct {
	transport.Aside
	bells []wire.Bell
}

func (r *rope) Send(parts ...[]byte) {
	b, _ := wire.ParseBell(parts[0][1:])
	r.bells = append(r.bells, b)
}

// Here an end takes messages only while it is awake, so a bell that is lost leaves one behind.
func TestNoMessageIsLeftWithAnEndThatDozes(t *testing.T) {
	for seed := range uint64(2000) {
		random, workers := rand.New(rand.NewPCG(seed, 0)), progress.NewManual()
		var ends [2]*peer
		var ropes [2]rope
		var flying [2]int // to each end
		for i := range ends {
			h := &hub{}
			h.task = workers.NewTask(h, false)
			ends[i] = &peer{hub: h, aside: &ropes[i]}
			ends[i].theirs.Dozing = true
		}
		for step := range 400 {
			i := random.IntN(2)
			switch p, other, action := ends[i], &ropes[1-i], random.IntN(4); {
			case action == 0 && step < 40:
				p.countSent()
				flying[1-i]++
			case action == 1 && p.isAwake && flying[i] > 0:
				flying[i]--
				p.countReceived()
			case action == 2 && len(other.bells) > 0:
				p.hearBell(other.bells[0])
				other.bells = other.bells[1:]
			case action == 3:
				p.hub.doze()
			}
			if p, other := ends[i], ends[1-i]; !p.isAwake && !other.theirs.Dozing && len(ropes[i].bells) == 0 && len(ropes[1-i].bells) == 0 {
				t.Fatalf("seed %d: an end dozes, and the other would not ring", seed)
			}
		}
		if flying != [2]int{} || ends[0].isAwake || ends[1].isAwake || len(ropes[0].bells)+len(ropes[1].bells) > 0 {
			t.Fatalf("seed %d: %v messages are left, and the ends are %+v and %+v", seed, flying, ends[0].bell, ends[1].bell)
		}
	}
}
