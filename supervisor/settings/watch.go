package settings

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// settle is how long a file must rest before it is read, since an editor saves in several steps.
const settle = 200 * time.Millisecond

// Watch calls changed whenever the file at path has been replaced or written to, until ctx ends.
//
// It watches folders, because saving by rename and swapping a ConfigMap's symlink both leave the old file behind.
func Watch(ctx context.Context, path string, changed func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", path, err)
	}
	if err := watcher.Add(filepath.Dir(path)); err != nil {
		_ = watcher.Close()
		return fmt.Errorf("watch %s: %w", path, err)
	}
	// look also follows a symlink to wherever it points now.
	look := func() os.FileInfo {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			_ = watcher.Add(filepath.Dir(target)) // the link's own folder is still watched
		}
		info, _ := os.Stat(path) // nil while the file is away
		return info
	}
	last := look()
	go func() {
		defer watcher.Close()
		var rested <-chan time.Time
		for {
			select {
			case <-ctx.Done():
				return
			case <-rested:
				changed()
				continue
			case <-watcher.Events:
			case <-watcher.Errors: //nolint:errcheck // events were lost, so look anyway
			}
			if now := look(); differs(last, now) {
				last, rested = now, time.After(settle)
			}
		}
	}()
	return nil
}

func differs(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a != b
	}
	return !os.SameFile(a, b) || !a.ModTime().Equal(b.ModTime()) || a.Size() != b.Size()
}
