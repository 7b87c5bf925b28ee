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

// Manager is the service manager.
type Manager struct{}

// Ready says that the server serves. It also ends a reload.
func (Manager) Ready() { notify(daemon.SdNotifyReady) }

// Stopping says that the warden is on its way out.
func (Manager) Stopping() { notify(daemon.SdNotifyStopping) }

// Status sets the one line that `systemctl status` shows.
func (Manager) Status(line string) { notify("STATUS=" + strings.ReplaceAll(line, "\n", " ")) }

// Progressing extends the start-up timeout, so that a slow load is not killed while it still moves.
func (Manager) Progressing() {
	notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", startupGrace.Microseconds()))
}

// Reloading says that the config is being read again. Ready must follow.
func (Manager) Reloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Type=notify-reload matches this against its request
	notify(fmt.Sprintf("%s\nMONOTONIC_USEC=%d", daemon.SdNotifyReloading, time.Duration(now.Nano()).Microseconds()))
}

// Alive feeds the watchdog.
func (Manager) Alive() { notify(daemon.SdNotifyWatchdog) }

// WatchdogInterval is the longest that Alive may go uncalled, or zero if there is no watchdog.
func (Manager) WatchdogInterval() time.Duration {
	interval, _ := daemon.SdWatchdogEnabled(false) // a malformed value means no watchdog
	return interval
}

// Listeners returns the sockets that systemd has opened for the warden, if any.
func Listeners() ([]net.Listener, error) {
	var listeners []net.Listener
	for _, file := range activation.Files(true) {
		listener, err := net.FileListener(file)
		_ = file.Close() // the listener has a copy
		if err != nil {
			return nil, fmt.Errorf("the socket unit must use ListenStream: %w", err)
		}
		listeners = append(listeners, listener)
	}
	return listeners, nil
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
