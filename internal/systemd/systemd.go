// Package systemd speaks to the service manager. Outside a unit every call does nothing.
package systemd

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

// startupGrace is how long start-up may go on after its last sign of progress.
const startupGrace = 90 * time.Second

// Ready says that the server serves. It also ends a reload.
func Ready() { notify(daemon.SdNotifyReady) }

// Stopping says that the warden is on its way out.
func Stopping() { notify(daemon.SdNotifyStopping) }

// Status sets the one line that `systemctl status` shows.
func Status(line string) { notify("STATUS=" + strings.ReplaceAll(line, "\n", " ")) }

// Progressing extends the start-up timeout, so that a slow load is not killed while it still moves.
func Progressing() { notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", startupGrace.Microseconds())) }

// Reloading says that the config is being read again. Ready must follow.
func Reloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Type=notify-reload matches this against its request
	notify(fmt.Sprintf("%s\nMONOTONIC_USEC=%d", daemon.SdNotifyReloading, time.Duration(now.Nano()).Microseconds()))
}

// Alive feeds the watchdog.
func Alive() { notify(daemon.SdNotifyWatchdog) }

// WatchdogInterval is the longest that Alive may go uncalled, or zero if there is no watchdog.
func WatchdogInterval() time.Duration {
	interval, _ := daemon.SdWatchdogEnabled(false) // a malformed value means no watchdog
	return interval
}

// Listener returns the socket that systemd has opened for the warden, or nil if there is none.
func Listener() (net.Listener, error) {
	files := activation.Files(true)
	if len(files) == 0 {
		return nil, nil
	}
	if len(files) > 1 {
		return nil, fmt.Errorf("the socket unit passes %d sockets, but the server has one address", len(files))
	}
	defer files[0].Close()
	listener, err := net.FileListener(files[0])
	if err != nil {
		return nil, fmt.Errorf("the socket unit must use ListenStream: %w", err)
	}
	return listener, nil
}

// WithoutManager removes from env what would let a child speak for the unit.
func WithoutManager(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"}, name)
	})
}

// notify drops errors: a manager that cannot be reached has no other way to be told.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }
