package conformance

import "testing"

func TestAShortTransferTakesItsTurnAmongThoseOfAnotherQueue(t *testing.T) {
	suite{size: 32 * mib, only: func(r route) bool { return r.transport == "tcp" && onePerPath(r) }}.run(t, func(t *testing.T, p *pair) {
		q, buf := p.queue(), make([]byte, 32*mib)
		p.owner.freeze()
		for range 500 {
			q.Read(p.r, buf, 0)
			q.Write(p.r, buf[:mib], 0)
		}
		long := q.Ready()
		p.owner.thaw()
		short := make([]byte, 256<<10)
		ok(t, p.r.Read(p.ctx, short, 0))
		ok(t, p.r.Write(p.ctx, short, 0))
		select {
		case <-long:
			t.Fatal("it waited for 17 GB")
		default:
		}
	})
}
