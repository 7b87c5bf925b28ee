package survey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// CheckDisk fails if the folder that a launch downloads to has no room for that much.
func CheckDisk(l llama.Launch, download bytesize.Bytes) error {
	d, source := downloads{build: l.Build, env: l.Env}, l.Spec.Model
	repo, _, _ := strings.Cut(source.HFRepo, ":")
	dir := filepath.Dir(d.flatFile("model"))
	switch {
	case repo != "" && (l.Build.Has(llama.HubCache) || !l.Build.Knows(llama.HubCache)):
		dir = filepath.Join(d.repoDir(repo), "blobs")
	case repo+source.URL != "" && source.Path != "":
		dir = filepath.Dir(source.Path)
	}
	// What an interrupted download left is not fetched again. It cannot be told from other models' files, so all count.
	left, _ := os.ReadDir(dir)
	for _, entry := range left {
		if info, err := entry.Info(); err == nil && (strings.HasSuffix(entry.Name(), ".downloadInProgress") || strings.Contains(entry.Name(), "-of-") || filepath.Base(dir) == "blobs") {
			download -= bytesize.Bytes(info.Size())
		}
	}

	var disk syscall.Statfs_t
	err := syscall.Statfs(dir, &disk)
	for above := dir; errors.Is(err, fs.ErrNotExist) && above != filepath.Dir(above); {
		above = filepath.Dir(above)
		err = syscall.Statfs(above, &disk)
	}
	blocks := disk.Bavail
	if os.Geteuid() == 0 {
		blocks = disk.Bfree
	}
	free := bytesize.Bytes(blocks) * bytesize.Bytes(disk.Frsize)
	if err != nil || disk.Blocks == 0 || download <= free {
		return nil //nolint:nilerr // unknown is not zero
	}
	return fmt.Errorf("the download needs %s in %s, which has %s free; make room, or set LLAMA_CACHE to another folder", download, dir, free)
}
