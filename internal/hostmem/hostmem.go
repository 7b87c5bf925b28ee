// Package hostmem reads how much RAM this process and its children may use,
// from the kernel's totals and from every cgroup above them.
package hostmem

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"llama-warden/llama/bytesize"
)

// Unlimited is the LockLimit of a process that may lock all of its memory. It
// is beyond any machine, yet small enough to add to and print.
const Unlimited bytesize.Bytes = 1 << 60

// Reading is the host's memory at one moment.
type Reading struct {
	Available bytesize.Bytes // under the tightest limit, with reclaimable cache counted as free
	Source    string         // what sets Available: "RAM", or a cgroup
	Throttled bool           // going past Available brings throttling, not a kill

	Limit     bytesize.Bytes // the lowest limit: what would be available if nothing else ran
	Swap      bytesize.Bytes // free, and allowed by the cgroups
	LockLimit bytesize.Bytes // what --mlock can pin
	OOMKills  int64          // in this cgroup, or else on the machine; -1 if unknown
}

// Read takes a Reading. A cgroup file that cannot be read counts as no limit.
func Read() (Reading, error) {
	r, err := read("/")
	r.LockLimit = lockLimit()
	return r, err
}

func read(root string) (Reading, error) {
	r := Reading{Source: "RAM", OOMKills: -1}
	proc, err := procfs.NewFS(filepath.Join(root, "proc"))
	if err != nil {
		return r, fmt.Errorf("read host memory: %w", err)
	}
	info, err := proc.Meminfo()
	if err != nil {
		return r, fmt.Errorf("read host memory: %w", err)
	}
	if info.MemTotal == nil || info.MemAvailable == nil {
		return r, errors.New("read host memory: /proc/meminfo has no MemAvailable")
	}
	r.Limit, r.Available = fromKiB(*info.MemTotal), fromKiB(*info.MemAvailable)
	if info.SwapFree != nil {
		r.Swap = fromKiB(*info.SwapFree)
	}
	for _, group := range memoryGroups(root, proc) {
		group.tighten(&r)
	}
	if r.OOMKills < 0 {
		if kills, found := readCounters(filepath.Join(root, "proc/vmstat"))["oom_kill"]; found {
			r.OOMKills = kills
		}
	}
	return r, nil
}

func fromKiB(n uint64) bytesize.Bytes {
	return bytesize.Bytes(min(n, math.MaxInt64>>10)) * bytesize.KiB
}

func lockLimit() bytesize.Bytes {
	var capabilities [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]) == nil &&
		capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 {
		return Unlimited
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return Unlimited
	}
	return bytesize.Bytes(min(limit.Cur, uint64(Unlimited)))
}

// Anonymous returns the memory of a process that no file backs, in RAM or in
// swap. It leaves out mapped weights, which the kernel can drop, and includes
// shared memory, which is how CUDA's pinned buffers are counted.
func Anonymous(pid int) (bytesize.Bytes, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	if err != nil {
		return 0, err
	}
	return bytesize.Bytes(min(status.RssAnon+status.RssShmem+status.VmSwap, math.MaxInt64)), nil
}
