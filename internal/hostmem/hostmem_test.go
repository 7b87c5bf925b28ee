package hostmem

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"llama-warden/llama/bytesize"
)

const GiB = bytesize.GiB

type files map[string]string

func gib(n int64) string { return fmt.Sprintln(n << 30) }

// machine is a root with 64 GiB of RAM, 48 of them available, 8 of free swap, and these files.
func machine(t testing.TB, trees ...files) string {
	root := t.TempDir()
	all := files{
		"proc/meminfo": "MemTotal: 67108864 kB\nMemAvailable: 50331648 kB\nSwapFree: 8388608 kB\n",
		"proc/vmstat":  "pgfault 1\noom_kill 9\n",
	}
	for _, tree := range trees {
		maps.Copy(all, tree)
	}
	for name, content := range all {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o600))
	}
	require.NoError(t, os.Symlink("1", filepath.Join(root, "proc/self")))
	return root
}

var (
	unitOnV2 = files{
		"proc/1/cgroup":    "0::/slice/unit\n",
		"proc/1/mountinfo": "30 20 0:26 / /cg rw - cgroup2 cgroup2 rw\n",
	}
	containerOnV1 = files{
		"proc/1/cgroup": "5:cpu:/\n4:memory:/docker/abc\n0::/\n",
		"proc/1/mountinfo": "29 20 0:25 / /cpu rw - cgroup cgroup rw,cpu\n30 20 0:26 /docker/abc /cg rw - cgroup cgroup rw,memory\n" +
			"31 20 0:27 / /unified rw - cgroup2 cgroup2 rw\n",
	}
)

func TestRead(t *testing.T) {
	for name, c := range map[string]struct {
		layout, limits files
		want           Reading
	}{
		"no cgroups": {nil, nil, Reading{Available: 48 * GiB, Limit: 64 * GiB, Swap: 8 * GiB, Source: "RAM", OOMKills: 9}},
		"no counters": {
			unitOnV2,
			files{"proc/vmstat": "", "cg/slice/unit/memory.max": "max\n"},
			Reading{Available: 48 * GiB, Limit: 64 * GiB, Swap: 8 * GiB, Source: "RAM", OOMKills: -1},
		},
		"an ancestor is tighter, and cache is free": {unitOnV2, files{
			"cg/slice/unit/memory.max": gib(10), "cg/slice/unit/memory.current": gib(1), "cg/slice/unit/memory.swap.max": "0\n",
			"cg/slice/unit/memory.events": "oom 3\noom_kill 2\n", "cg/slice/memory.events": "oom_kill 5\n",
			"cg/slice/memory.max": gib(16), "cg/slice/memory.current": gib(15),
			"cg/slice/memory.stat": "active_file " + gib(2) + "inactive_file " + gib(3) + "shmem " + gib(1),
		}, Reading{Available: 6 * GiB, Limit: 10 * GiB, Source: "cgroup /slice", OOMKills: 2}},
		"memory.high": {
			unitOnV2,
			files{"cg/slice/unit/memory.high": gib(4), "cg/slice/unit/memory.current": gib(5)},
			Reading{Limit: 4 * GiB, Swap: 8 * GiB, Source: "cgroup /slice/unit", Throttled: true, OOMKills: 9},
		},
		"version 1 under a hidden limit": {containerOnV1, files{
			"cg/memory.limit_in_bytes": "9223372036854771712\n", "cg/memory.usage_in_bytes": gib(3), "cg/memory.memsw.limit_in_bytes": gib(9),
			"cg/memory.stat":        "hierarchical_memory_limit " + gib(8) + "total_inactive_file " + gib(2),
			"cg/memory.oom_control": "oom_kill_disable 0\noom_kill 1\n",
		}, Reading{Available: 7 * GiB, Limit: 8 * GiB, Swap: GiB, Source: "cgroup /docker/abc", OOMKills: 1}},
	} {
		got, err := read(machine(t, c.layout, c.limits))
		require.NoError(t, err, name)
		assert.Equal(t, c.want, got, name)
	}
	_, err := read(machine(t, files{"proc/meminfo": "MemTotal: 1 kB\n"}))
	assert.ErrorContains(t, err, "MemAvailable")
}

func TestReadThisMachine(t *testing.T) {
	r, err := Read()
	require.NoError(t, err)
	assert.Positive(t, r.Available)
	assert.LessOrEqual(t, r.Available, r.Limit)
}

func TestAnonymousCountsTouchedMemory(t *testing.T) {
	before, err := Anonymous(os.Getpid())
	require.NoError(t, err)
	block, err := unix.Mmap(-1, 0, 64<<20, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	require.NoError(t, err)
	after, err := Anonymous(os.Getpid())
	require.NoError(t, err)
	require.NoError(t, unix.Munmap(block))
	assert.InDelta(t, 64<<20, int64(after-before), 16<<20)
}

func FuzzCgroupFiles(f *testing.F) {
	f.Add("1024\n", "512\n", "inactive_file 100\nhierarchical_memory_limit 9\n", true)
	f.Add("max\r\n", "-1", "active_file 9223372036854775807\ninactive_file 9223372036854775807", false)
	f.Fuzz(func(t *testing.T, limit, usage, stat string, v1 bool) {
		layout := unitOnV2
		if v1 {
			layout = containerOnV1
		}
		r, err := read(machine(t, layout, files{
			"cg/memory.max": limit, "cg/memory.limit_in_bytes": limit, "cg/memory.swap.max": limit, "cg/memory.memsw.limit_in_bytes": usage,
			"cg/memory.current": usage, "cg/memory.usage_in_bytes": usage, "cg/memory.stat": stat,
		}))
		require.NoError(t, err)
		require.True(t, 0 <= r.Available && r.Available <= r.Limit && r.Limit <= 64*GiB && r.Swap >= 0, "%+v", r)
	})
}
