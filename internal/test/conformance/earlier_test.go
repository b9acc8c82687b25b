package conformance

import (
	"os"
	"testing"
)

func TestAFrozenDiskHoldsBackNoReplyToAnEarlierOperation(t *testing.T) {
	const small, large = 8, 64 << 10
	onRoutes(t, []route{shmRegister, tcpAlloc, tcpEncrypted}, func(t *testing.T, route route) {
		f, p := newFreezer(t), suite{size: mib, peerTimeout: hangLimit}.connect(t, route)
		ok(t, os.WriteFile(f.dir+"/file", pattern(1, mib), 0o600))
		p.owner.do("Publish", RegionSpec{Name: "disk", Memory: "existing", Path: f.dir + "/file", Access: all})
		disk := must(p.peer.Lookup(p.ctx, "disk"))(t)
		q, got := p.queue(), make([]byte, small)
		thaw := f.freeze()

		p.owner.freeze() // So each lane's requests arrive together.
		q.Add(p.r, 0, 1)
		q.Read(disk, got, mib-small)
		last := q.Write(p.r, filled(2, large), large)
		q.Flush()
		q.Write(disk, filled(3, small), 0)
		q.Write(disk, filled(4, large), large)
		q.Flush()
		p.owner.thaw()
		ok(t, q.WaitFor(timeoutAfter(t, hangLimit/4), last))
		sameBytes(t, "what was read", got, pattern(1, mib)[mib-small:])

		thaw()
		ok(t, q.Wait(p.ctx))
		ok(t, disk.Read(p.ctx, got, 0))
		sameBytes(t, "what was written", got, filled(3, small))
	})
}
