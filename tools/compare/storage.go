package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/gpu"
)

const (
	fileSize  = 1 << 30
	kvBlock   = 32 << 10
	cacheSize = 8192 * kvBlock
	trialTime = time.Second
)

// compareTrials runs trials that return GB/s. It prints the first one's speed over the speed that pick chooses among the others.
func (p plan) compareTrials(name string, pick func([]float64) float64, trials ...trial) {
	medians := p.alternate(trials)
	fmt.Printf("%-36s %5.2f GB/s beside %.2f: %.2f\n", name, medians[0], medians[1:], medians[0]/pick(medians[1:]))
}

// runStorage compares reads of a disk with fio, staged transfers with their slowest stage, and scattered blocks with one range.
func (p plan) runStorage() error {
	if _, err := exec.LookPath("fio"); err != nil {
		return fmt.Errorf("-storage needs fio: %w", err)
	}
	cold, err := os.CreateTemp(p.storage, "yonder-compare-")
	if err != nil {
		return err
	}
	defer cold.Close()
	// Without a name, the file disappears however the run ends.
	check(os.Remove(cold.Name()))
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), cold.Fd())
	must(cold.Write(noise(fileSize)))
	check(cold.Sync())
	check(unix.Fadvise(int(cold.Fd()), 0, 0, unix.FADV_DONTNEED))

	// The server publishes a region of each kind of memory, under the kind's name.
	kinds := []string{"alloc"}
	flags := []string{"--write", fmt.Sprint("--mem=alloc=", cacheSize)}
	devices, noGPU := gpu.Devices()
	if noGPU == nil {
		kinds = append(kinds, "gpu")
		flags = append(flags, fmt.Sprint("--gpu=gpu=", cacheSize))
	}
	addr := serve(anyCPU, flags...)
	node, peer := dial("tcp", addr)
	file := must(node.MapFile(path, yonder.Read)).Remote()
	host := allocCache(node, "alloc")
	fmt.Println(file.PathWith(host))
	if p.workloads.has("disk") {
		for _, io := range []struct{ block, depth int64 }{{1 << 20, 16}, {128 << 10, 32}, {32 << 10, 32}, {4 << 10, 32}} {
			p.compareTrials(fmt.Sprintf("disk, %d KiB at depth %d", io.block>>10, io.depth), slices.Max,
				stream(node, file, host, io.block, io.depth), fio(path, "io_uring", io.block, io.depth), fio(path, "libaio", io.block, io.depth))
		}
	}
	if noGPU != nil {
		fmt.Println("Without a GPU:", noGPU)
	} else if p.workloads.has("staging") {
		fmt.Println("On", devices[0].Name)
		p.staging(node, peer, file, host)
	}
	if p.workloads.has("scatter") {
		for _, transport := range []string{"tcp", "shm"} {
			for _, kind := range kinds {
				p.scatter(addr, transport, kind)
			}
		}
	}
	return node.Close()
}

// allocCache returns a local region of the kind "alloc" or "gpu".
func allocCache(node *yonder.Node, kind string) *yonder.Region {
	if kind == "gpu" {
		return must(gpu.Alloc(node, 0, cacheSize, yonder.Read|yonder.Write))
	}
	return must(node.Alloc(cacheSize, allRights))
}

func (p plan) staging(node *yonder.Node, peer *yonder.Peer, file *yonder.Remote, host *yonder.Region) {
	remoteHost := must(peer.Lookup(background, "alloc"))
	remoteGPU := must(peer.Lookup(background, "gpu"))
	localGPU := allocCache(node, "gpu")
	check(remoteHost.Write(background, host.Bytes(), 0))
	move := func(from *yonder.Remote, to *yonder.Region) trial { return stream(node, from, to, 1<<20, 16) }
	network := move(remoteHost, host)
	copying := move(host.Remote(), localGPU)
	p.compareTrials("staged, disk to GPU", slices.Min, move(file, localGPU), move(file, host), copying)
	p.compareTrials("staged, tcp to GPU", slices.Min, move(remoteHost, localGPU), network, copying)
	p.compareTrials("staged, GPU to tcp", slices.Min, move(remoteGPU, host), network, copying)
	p.compareTrials("staged, GPU to tcp to GPU", slices.Min, move(remoteGPU, localGPU), network, copying)
}

// stream reads a source in a random order, with depth blocks under way.
func stream(n *yonder.Node, from *yonder.Remote, to *yonder.Region, block, depth int64) trial {
	return func() float64 {
		q := n.NewQueue()
		defer q.Close()
		order := rand.Perm(int(from.Size() / block))
		var posts int64
		began := time.Now()
		for ; time.Since(began) < trialTime; posts++ {
			op := q.ReadRegion(from, int64(order[int(posts)%len(order)])*block, to, posts%depth*block, block)
			if posts+1 >= depth {
				check(q.WaitFor(background, op-yonder.Op(depth-1)))
			}
		}
		check(q.Wait(background))
		return float64(posts*block) / float64(time.Since(began))
	}
}

func fio(path, engine string, block, depth int64) trial {
	return func() float64 {
		var report struct {
			Jobs []struct {
				Read struct {
					Bytes float64 `json:"bw_bytes"`
				}
			}
		}
		out, err := exec.Command("fio", "--name=read", "--readonly", "--rw=randread", "--direct=1", "--time_based", "--output-format=json", "--filename="+path,
			"--ioengine="+engine, fmt.Sprint("--bs=", block), fmt.Sprint("--iodepth=", depth), fmt.Sprintf("--runtime=%dms", trialTime.Milliseconds())).Output()
		if err != nil || json.Unmarshal(out, &report) != nil || len(report.Jobs) == 0 {
			return 0 // The kernel may forbid an engine.
		}
		return report.Jobs[0].Read.Bytes / 1e9
	}
}

// scatter compares writes of many blocks at random places with one write of the same bytes.
func (p plan) scatter(addr, transport, kind string) {
	node, peer := dial(transport, addr)
	defer node.Close()
	remote := must(peer.Lookup(background, kind))
	local := allocCache(node, kind)
	check(local.Remote().Write(background, noise(cacheSize), 0))
	q := node.NewQueue()
	timed := func(post func()) trial {
		return func() float64 {
			moved := 0
			began := time.Now()
			for ; time.Since(began) < trialTime/2; moved += cacheSize {
				post()
				check(q.Wait(background))
			}
			return float64(moved) / float64(time.Since(began))
		}
	}
	from, to := rand.Perm(cacheSize/kvBlock), rand.Perm(cacheSize/kvBlock)
	scattered := timed(func() {
		for i := range from {
			q.WriteRegion(remote, int64(to[i])*kvBlock, local, int64(from[i])*kvBlock, kvBlock)
		}
	})
	whole := timed(func() { q.WriteRegion(remote, 0, local, 0, cacheSize) })
	whole() // A first run touches the pages.
	p.compareTrials(fmt.Sprintf("scattered, %s memory over %s", kind, transport), slices.Max, scattered, whole)
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}
