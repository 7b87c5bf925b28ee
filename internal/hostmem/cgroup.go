package hostmem

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"llama-warden/llama/bytesize"
)

// group is one cgroup in the hierarchy that controls memory.
type group struct {
	name, dir string
	v1        bool
}

// memoryGroups returns this process's cgroup, then its ancestors as far as they are mounted.
func memoryGroups(root string, proc procfs.FS) []group {
	self, err := proc.Self()
	if err != nil {
		return nil
	}
	memberships, _ := self.Cgroups()
	mounts, _ := self.MountInfo()

	// Where both versions are mounted, a controller that version 1 has is not in version 2.
	own := slices.IndexFunc(memberships, func(c procfs.Cgroup) bool { return slices.Contains(c.Controllers, "memory") })
	v1 := own >= 0
	if !v1 {
		own = slices.IndexFunc(memberships, func(c procfs.Cgroup) bool { return c.HierarchyID == 0 })
	}
	if own < 0 {
		return nil
	}
	for _, mount := range slices.Backward(mounts) { // a later mount covers an earlier one
		_, hasMemory := mount.SuperOptions["memory"]
		if v1 && (mount.FSType != "cgroup" || !hasMemory) || !v1 && mount.FSType != "cgroup2" {
			continue
		}
		// In a container the mount begins part way down the hierarchy.
		below, err := filepath.Rel(mount.Root, memberships[own].Path)
		if err != nil || !filepath.IsLocal(below) {
			continue
		}
		var groups []group
		for ; ; below = path.Dir(below) {
			groups = append(groups, group{path.Join(mount.Root, below), filepath.Join(root, mount.MountPoint, below), v1})
			if below == "." {
				return groups
			}
		}
	}
	return nil
}

// tighten applies the group's limits to r.
func (g group) tighten(r *Reading) {
	events := "memory.events"
	if g.v1 {
		events = "memory.oom_control"
	}
	if r.OOMKills < 0 {
		if kills, found := readCounters(filepath.Join(g.dir, events))["oom_kill"]; found {
			r.OOMKills = kills
		}
	}
	if g.v1 {
		g.tightenV1(r)
	} else {
		g.tightenV2(r)
	}
}

func (g group) tightenV2(r *Reading) {
	r.Swap = min(r.Swap, room(g.amount("memory.swap.max", Unlimited), g.amount("memory.swap.current", 0)))
	hard, soft := g.amount("memory.max", Unlimited), g.amount("memory.high", Unlimited)
	if min(hard, soft) == Unlimited {
		return
	}
	used := g.usage("memory.current", readCounters(filepath.Join(g.dir, "memory.stat")), "active_file", "inactive_file", "slab_reclaimable")
	g.limit(r, min(hard, soft), used, soft < hard)
}

func (g group) tightenV1(r *Reading) {
	stat := readCounters(filepath.Join(g.dir, "memory.stat"))
	limit := g.amount("memory.limit_in_bytes", Unlimited)
	if inherited, found := stat["hierarchical_memory_limit"]; found { // it covers ancestors that are not mounted
		limit = min(limit, bytesize.Bytes(inherited))
	}
	g.limit(r, limit, g.usage("memory.usage_in_bytes", stat, "total_active_file", "total_inactive_file"), false)

	if withSwap := g.amount("memory.memsw.limit_in_bytes", Unlimited); withSwap < Unlimited { // no limit shows as a huge number
		r.Swap = min(r.Swap, room(room(withSwap, limit), bytesize.Bytes(stat["total_swap"])))
	}
}

func (g group) limit(r *Reading, limit, used bytesize.Bytes, throttles bool) {
	r.Limit = min(r.Limit, limit)
	if available := room(limit, used); available < r.Available {
		r.Available, r.Source, r.Throttled = available, "cgroup "+g.name, throttles
	}
}

// usage is what the group holds, less what the kernel can reclaim.
func (g group) usage(file string, stat map[string]int64, reclaimable ...string) bytesize.Bytes {
	used := g.amount(file, 0)
	for _, key := range reclaimable {
		used = room(used, bytesize.Bytes(stat[key]))
	}
	return used
}

func room(limit, used bytesize.Bytes) bytesize.Bytes { return max(limit-used, 0) }

// amount reads a file that holds one number. "max", like a missing file, gives the fallback.
func (g group) amount(file string, fallback bytesize.Bytes) bytesize.Bytes {
	data, _ := os.ReadFile(filepath.Join(g.dir, file))
	n, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64)
	if err != nil || n < 0 {
		return fallback
	}
	return bytesize.Bytes(n)
}

// readCounters reads a file with a name and a number on each line.
func readCounters(path string) map[string]int64 {
	data, _ := os.ReadFile(path)
	counters := map[string]int64{}
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.ParseInt(value, 10, 64); err == nil && n >= 0 {
			counters[name] = n
		}
	}
	return counters
}
