package conformance

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// cold writes a file or a device, and leaves none of it in the page cache.
func cold(t *testing.T, path string, data []byte) {
	f := must(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600))(t)
	defer f.Close()
	must(f.Write(data))(t)
	ok(t, f.Sync())
	ok(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// cached returns how many pages of a file the page cache has.
func cached(t *testing.T, path string) int {
	f := must(os.Open(path))(t)
	defer f.Close()
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &stat, 0); err != nil {
		t.Skipf("this kernel cannot count cached pages: %v", err)
	}
	return int(stat.Cache)
}

func TestALocalFileIsReadPastThePageCacheButForHeadsAndTails(t *testing.T) {
	needDisk(t)
	const size = 5*mib + 77
	for _, route := range []route{shmAlloc, tcpAlloc} {
		t.Run(route.String(), func(t *testing.T) {
			p, path, data := suite{size: size}.connect(t, route), t.TempDir()+"/file", pattern(1, size)
			cold(t, path, data)
			file, host, q := must(p.node.MapFile(path, all))(t), p.local("alloc", size), p.queue()
			if way := p.r.PathWith(file); hasRefusal(way, "no-direct-io") {
				t.Skip(way)
			}
			readOnly := must(p.node.MapFile(path, yonder.Read))(t)
			equal(t, "the ways", p.r.PathWith(readOnly).Storage+" "+readOnly.Remote().PathWith(host.Region).Storage, "o-direct o-direct")
			q.WriteRegion(p.r, 1, file, 100, size-100)
			q.ReadRegion(file.Remote(), 100, host.Region, 100, size-100) // Straight into memory,
			q.Fence()
			q.ReadRegion(file.Remote(), 5000, host.Region, 1, 99) // and not, since that is not aligned like the file.
			q.ReadRegion(file.Remote(), 8192, host.Region, mib+1, mib)
			sameBytes(t, "the target", p.seen(q)[1:size-99], data[100:])
			want := append(append([]byte{0}, data[5000:5099]...), data[100:]...)
			copy(want[mib+1:], data[8192:][:mib])
			sameBytes(t, "the host's memory", host.bytes, want)
			if n := cached(t, path); n > 8 {
				t.Fatalf("%d pages are cached", n)
			}

			q.ReadRegion(p.r, 1, file, 3, size-100)
			q.Persist(file.Remote(), 0, size)
			ok(t, q.Wait(p.ctx))
			equal(t, "pages that are not on the disk", unwritten(t, path), 0)
			copy(data[3:], data[100:])
			sameBytes(t, "the mapping", file.Bytes(), data)
		})
	}
}

func TestAFrozenPeerHoldsUpNoOtherTransferOfAFile(t *testing.T) {
	needDisk(t)
	p := suite{size: 40 * mib, peerTimeout: hangLimit}.connect(t, tcpAlloc)
	file, host, stuck, q := p.local("file", 40*mib), p.local("alloc", mib), p.queue(), p.queue()
	file.poke(0, filled(1, 100))
	p.owner.freeze()
	stuck.WriteRegion(p.r, 0, file.Region, 0, 40*mib)
	for range 100 { // The first is unaligned, and nothing has asked for the file's path.
		q.ReadRegion(file.Remote(), 0, host.Region, 0, 100)
		ok(t, q.Wait(timeoutAfter(t, hangLimit/4)))
		time.Sleep(time.Millisecond)
	}
	sameBytes(t, "what was read", host.peek(0, 100), filled(1, 100))
	p.owner.thaw()
	ok(t, stuck.Wait(p.ctx))
}

func TestAFileIsWrittenThroughThePageCacheAndItsPathSaysWhy(t *testing.T) {
	needDisk(t)
	p, path := suite{size: mib}.connect(t, tcpAlloc), t.TempDir()+"/file"
	file, q := must(p.node.CreateFile(path, mib, 0))(t), p.queue()
	way := p.r.PathWith(file)
	if !hasRefusal(way, "no-direct-io") {
		wantMessage(t, wantRefusal(t, way, "file-has-writers"), "reads take the way o-direct")
	}
	equal(t, "the way", way.Storage, "buffered")
	q.ReadRegion(p.r, 0, file, 0, mib)
	ok(t, q.Wait(p.ctx))
	equal(t, "cached bytes", cached(t, path)*os.Getpagesize(), mib)
}

// The neighbour is a mapping that Yonder knows nothing of, as another process's is. Its stores run in order,
// so that Linux reads ahead in large pages, and each run of them ends within such a page.
func TestATransferIntoAFileLosesNothingToStoresBesideIt(t *testing.T) {
	needDisk(t)
	const stored, stripe, size = mib + 12<<10, 3 * mib, 12 * mib
	node, data := open(t, Options{}.config()), pattern(1, size)
	source, q := must(node.Register(data, yonder.Read))(t).Remote(), node.NewQueue()
	defer q.Close()
	for round := range long.Choose(5, 30) {
		f := must(os.CreateTemp(t.TempDir(), ""))(t)
		ok(t, f.Truncate(size))
		neighbour := must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
		file := must(node.MapFile(f.Name(), all))(t)
		for off := int64(0); off < size; off += stripe {
			q.ReadRegion(source, off+stored, file, off+stored, stripe-stored)
		}
		q.Flush()
		time.Sleep(time.Duration(round) * 50 * time.Microsecond)
		for off := 0; off < size; off += stripe {
			copy(neighbour[off:][:stored], data[off:])
		}
		ok(t, q.Wait(testContext(t)))
		sameBytes(t, "the file", must(os.ReadFile(f.Name()))(t), data)
		ok(t, errors.Join(file.Close(), unix.Munmap(neighbour), f.Close(), os.Remove(f.Name())))
	}
}

func TestADirectReadSeesStoresThatAreNotOnTheDiskYet(t *testing.T) {
	needDisk(t)
	const size = 16 * mib
	node, path, data := open(t, Options{}.config()), t.TempDir()+"/file", pattern(1, size)
	cold(t, path, data)
	file, host, q := must(node.MapFile(path, all))(t), must(node.Alloc(size, 0))(t), node.NewQueue()
	defer q.Close()
	ok(t, unix.Madvise(file.Bytes(), unix.MADV_RANDOM)) // The rest of each piece stays out of the cache.
	for off := 100; off < size; off += mib / 2 {
		data[off]++
		file.Bytes()[off] = data[off]
	}
	q.ReadRegion(file.Remote(), 0, host, 0, size)
	ok(t, q.Wait(testContext(t)))
	sameBytes(t, "what was read", host.Bytes(), data)
	if n := cached(t, path); n*os.Getpagesize() > size/2 && !hasRefusal(file.Remote().PathWith(host), "no-direct-io") {
		t.Fatalf("the read was not direct: %d pages are cached", n)
	}
}
