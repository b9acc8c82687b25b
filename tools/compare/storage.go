package main

import (
	"context"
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
	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

const (
	fileSize  = 1 << 30
	kvBlock   = 32 << 10
	cacheSize = 8192 * kvBlock
	trialTime = time.Second
)

// A trial returns GB/s.
type trial func() float64

// beside runs the trials in alternation, and prints the first as a share of what pick makes of the others.
func (p plan) beside(name string, pick func([]float64) float64, trials ...trial) {
	figures := make([][]float64, len(trials))
	for range p.rounds {
		for i, try := range trials {
			figures[i] = append(figures[i], try())
		}
	}
	var medians []float64
	for _, f := range figures {
		medians = append(medians, bench.Median(f))
	}
	fmt.Printf("%-36s %5.2f GB/s beside %.2f: %.2f\n", name, medians[0], medians[1:], medians[0]/pick(medians[1:]))
}

// runStorage measures a disk beside fio, staging beside its stages, and scattered blocks beside one range.
func (p plan) runStorage() error {
	if _, err := exec.LookPath("fio"); err != nil {
		return fmt.Errorf("-storage needs fio: %w", err)
	}
	cold, err := os.CreateTemp(p.storage, "yonder-compare-")
	if err != nil {
		return err
	}
	defer cold.Close()
	// With no name, the file is gone however the run ends.
	check(os.Remove(cold.Name()))
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), cold.Fd())
	must(cold.Write(noise(fileSize)))
	check(cold.Sync())
	check(unix.Fadvise(int(cold.Fd()), 0, 0, unix.FADV_DONTNEED))
	ctx, addr := context.Background(), must(startOwner(anyCPU))
	node, peer, err := dial(ctx, overTCP, addr)
	if err != nil {
		return err
	}
	file, host := must(node.MapFile(path, yonder.Read)).Remote(), must(scratch.Make(node, scratch.Alloc, "", cacheSize))
	fmt.Println(file.PathWith(host))
	for _, shape := range [][2]int64{{1 << 20, 16}, {128 << 10, 32}, {32 << 10, 32}, {4 << 10, 32}} {
		block, depth := shape[0], shape[1]
		if name := fmt.Sprintf("disk, %d KiB at depth %d", block>>10, depth); p.workloads.has("disk") {
			p.beside(name, slices.Max, stream(node, file, host, block, depth), fio(path, "io_uring", block, depth), fio(path, "libaio", block, depth))
		}
	}

	kinds, devices := []scratch.Kind{scratch.Alloc}, []gpu.Device(nil)
	if devices, err = gpu.Devices(); err != nil {
		fmt.Println("Without a GPU:", err)
	} else if kinds = append(kinds, scratch.GPU); p.workloads.has("staging") {
		fmt.Println("On", devices[0].Name)
		p.staging(node, peer, file, host)
	}
	for _, transport := range []string{"tcp", "shm"} {
		for _, kind := range kinds {
			if p.workloads.has("scatter") {
				p.scatter(addr, transport, kind)
			}
		}
	}
	return node.Close()
}

func (p plan) staging(node *yonder.Node, peer *yonder.Peer, file *yonder.Remote, host *yonder.Region) {
	ctx := context.Background()
	farHost, farGPU := must(scratch.Borrow(ctx, peer, scratch.Alloc, cacheSize)), must(scratch.Borrow(ctx, peer, scratch.GPU, cacheSize))
	near := must(scratch.Make(node, scratch.GPU, "", cacheSize))
	check(farHost.Write(ctx, host.Bytes(), 0))
	move := func(from *yonder.Remote, to *yonder.Region) trial { return stream(node, from, to, 1<<20, 16) }
	network, copying := move(farHost.Remote, host), move(host.Remote(), near)
	p.beside("staged, disk to GPU", slices.Min, move(file, near), move(file, host), copying)
	p.beside("staged, tcp to GPU", slices.Min, move(farHost.Remote, near), network, copying)
	p.beside("staged, GPU to tcp", slices.Min, move(farGPU.Remote, host), network, copying)
	p.beside("staged, GPU to tcp to GPU", slices.Min, move(farGPU.Remote, near), network, copying)
	check(farHost.Release(ctx))
	check(farGPU.Release(ctx))
}

// stream reads a source in a random order, with depth blocks under way.
func stream(n *yonder.Node, from *yonder.Remote, to *yonder.Region, block, depth int64) trial {
	return func() float64 {
		ctx, q := context.Background(), n.NewQueue()
		defer q.Close()
		order := rand.Perm(int(from.Size() / block))
		began, posts := time.Now(), int64(0)
		for ; time.Since(began) < trialTime; posts++ {
			if op := q.ReadRegion(from, int64(order[int(posts)%len(order)])*block, to, posts%depth*block, block); posts+1 >= depth {
				check(q.WaitFor(ctx, op-yonder.Op(depth-1)))
			}
		}
		check(q.Wait(ctx))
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

func (p plan) scatter(addr, transport string, kind scratch.Kind) {
	ctx := context.Background()
	node, peer, err := dial(ctx, over(transport), addr)
	check(err)
	defer node.Close()
	far, near, q := must(scratch.Borrow(ctx, peer, kind, cacheSize)), must(scratch.Make(node, kind, "", cacheSize)), node.NewQueue()
	from, to := rand.Perm(cacheSize/kvBlock), rand.Perm(cacheSize/kvBlock)
	check(near.Remote().Write(ctx, noise(cacheSize), 0))
	timed := func(post func()) trial {
		return func() float64 {
			began, moved := time.Now(), 0
			for ; time.Since(began) < trialTime/2; moved += cacheSize {
				post()
				check(q.Wait(ctx))
			}
			return float64(moved) / float64(time.Since(began))
		}
	}
	whole := timed(func() { q.WriteRegion(far.Remote, 0, near, 0, cacheSize) })
	whole() // It touches the pages.
	p.beside(fmt.Sprintf("scattered, %s memory over %s", kind, transport), slices.Max, timed(func() {
		for i := range from {
			q.WriteRegion(far.Remote, int64(to[i])*kvBlock, near, int64(from[i])*kvBlock, kvBlock)
		}
	}), whole)
	check(far.Release(ctx))
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}
