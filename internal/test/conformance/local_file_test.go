package conformance

import (
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// writeUncached writes a file or a device, and leaves none of it in the page cache.
func writeUncached(t *testing.T, path string, data []byte) {
	f := assert.Must(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600))(t)
	defer f.Close()
	assert.Must(f.Write(data))(t)
	assert.OK(t, f.Sync())
	assert.OK(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// cachedPages returns how many pages of a file the page cache has.
func cachedPages(t *testing.T, path string) int { return int(cachestat(t, path).Cache) }

func TestALocalFileIsReadPastThePageCacheExceptForUnalignedEnds(t *testing.T) {
	needDisk(t)
	const size = 5*mib + 77
	onRoutes(t, []route{shmAlloc, tcpAlloc}, func(t *testing.T, route route) {
		p := suite{size: size}.connect(t, route)
		path := t.TempDir() + "/file"
		data := pattern(1, size)
		writeUncached(t, path, data)
		file := assert.Must(p.node.MapFile(path, all))(t)
		host := p.local("alloc", size)
		q := p.queue()
		if way := p.r.PathWith(file); hasRefusal(way, "no-direct-io") {
			t.Skip(way)
		}
		readOnly := assert.Must(p.node.MapFile(path, yonder.Read))(t)
		assert.Equal(t, "the ways", p.r.PathWith(readOnly).Storage+" "+readOnly.Remote().PathWith(host.Region).Storage, "o-direct o-direct")
		q.WriteRegion(p.r, 1, file, 100, size-100)
		q.ReadRegion(file.Remote(), 100, host.Region, 100, size-100) // This goes straight into memory.
		q.Fence()
		q.ReadRegion(file.Remote(), 5000, host.Region, 1, 99) // This cannot, because the memory is not aligned like the file.
		q.ReadRegion(file.Remote(), 8192, host.Region, mib+1, mib)
		sameBytes(t, "the target", p.seen(q)[1:size-99], data[100:])
		want := append(append([]byte{0}, data[5000:5099]...), data[100:]...)
		copy(want[mib+1:], data[8192:][:mib])
		sameBytes(t, "the host's memory", host.bytes, want)
		if n := cachedPages(t, path); n > 8 {
			t.Fatalf("%d pages are cached", n)
		}

		q.ReadRegion(p.r, 1, file, 3, size-100)
		q.Persist(file.Remote(), 0, size)
		assert.OK(t, q.Wait(p.ctx))
		assert.Equal(t, "pages that are not on the disk", dirtyPages(t, path), 0)
		copy(data[3:], data[100:])
		sameBytes(t, "the mapping", file.Bytes(), data)
	})
}

func TestAFrozenPeerHoldsUpNoOtherTransferOfAFile(t *testing.T) {
	parallelIfQuick(t)
	needDisk(t)
	p := suite{size: 40 * mib, peerTimeout: hangLimit}.connect(t, tcpAlloc)
	file, host := p.local("file", 40*mib), p.local("alloc", mib)
	stuck, q := p.queue(), p.queue()
	file.poke(0, filled(1, 100))
	p.owner.freeze()
	stuck.WriteRegion(p.r, 0, file.Region, 0, 40*mib)
	for range long.Choose(20, 100) { // The first is unaligned, and nothing has asked for the file's path.
		q.ReadRegion(file.Remote(), 0, host.Region, 0, 100)
		assert.OK(t, q.Wait(timeoutAfter(t, hangLimit/4)))
		time.Sleep(time.Millisecond)
	}
	sameBytes(t, "what was read", host.peek(0, 100), filled(1, 100))
	p.owner.thaw()
	assert.OK(t, stuck.Wait(p.ctx))
}

func TestAFileIsWrittenThroughThePageCacheAndItsPathSaysWhy(t *testing.T) {
	needDisk(t)
	p := suite{size: mib}.connect(t, tcpAlloc)
	path := t.TempDir() + "/file"
	file := assert.Must(p.node.CreateFile(path, mib, 0))(t)
	q := p.queue()
	way := p.r.PathWith(file)
	if !hasRefusal(way, "no-direct-io") {
		assert.ErrorSays(t, wantRefusal(t, way, "file-has-writers"), "reads take the way o-direct")
	}
	assert.Equal(t, "the way", way.Storage, "buffered")
	q.ReadRegion(p.r, 0, file, 0, mib)
	assert.OK(t, q.Wait(p.ctx))
	assert.Equal(t, "cached bytes", cachedPages(t, path)*os.Getpagesize(), mib)
}

// The neighbour is a mapping that Yonder knows nothing of, as another process's is. Its stores run in order,
// so that Linux reads ahead in large pages, and each run of them ends within such a page.
func TestATransferIntoAFileLosesNothingToStoresBesideIt(t *testing.T) {
	needDisk(t)
	const stored, stripe, size = mib + 12<<10, 3 * mib, 12 * mib
	node := open(t, Options{}.config())
	data := pattern(1, size)
	source := assert.Must(node.Register(data, yonder.Read))(t).Remote()
	q := node.NewQueue()
	defer q.Close()
	for round := range long.Choose(5, 30) {
		f := assert.Must(os.CreateTemp(t.TempDir(), ""))(t)
		assert.OK(t, f.Truncate(size))
		neighbour := assert.Must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(t)
		file := assert.Must(node.MapFile(f.Name(), all))(t)
		for off := int64(0); off < size; off += stripe {
			q.ReadRegion(source, off+stored, file, off+stored, stripe-stored)
		}
		q.Flush()
		time.Sleep(time.Duration(round) * 50 * time.Microsecond)
		for off := 0; off < size; off += stripe {
			copy(neighbour[off:][:stored], data[off:])
		}
		assert.OK(t, q.Wait(testContext(t)))
		sameBytes(t, "the file", assert.Must(os.ReadFile(f.Name()))(t), data)
		assert.OK(t, errors.Join(file.Close(), unix.Munmap(neighbour), f.Close(), os.Remove(f.Name())))
	}
}

func TestADirectReadSeesStoresThatAreNotOnTheDiskYet(t *testing.T) {
	needDisk(t)
	const size = 16 * mib
	node := open(t, Options{}.config())
	path := t.TempDir() + "/file"
	data := pattern(1, size)
	writeUncached(t, path, data)
	file := assert.Must(node.MapFile(path, all))(t)
	host := assert.Must(node.Alloc(size, 0))(t)
	q := node.NewQueue()
	defer q.Close()
	assert.OK(t, unix.Madvise(file.Bytes(), unix.MADV_RANDOM)) // The rest of each piece stays out of the cache.
	for off := 100; off < size; off += mib / 2 {
		data[off]++
		file.Bytes()[off] = data[off]
	}
	q.ReadRegion(file.Remote(), 0, host, 0, size)
	assert.OK(t, q.Wait(testContext(t)))
	sameBytes(t, "what was read", host.Bytes(), data)
	if n := cachedPages(t, path); n*os.Getpagesize() > size/2 && !hasRefusal(file.Remote().PathWith(host), "no-direct-io") {
		t.Fatalf("the read was not direct: %d pages are cached", n)
	}
}
