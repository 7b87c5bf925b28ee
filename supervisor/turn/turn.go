// Package turn lets the wardens on a machine plan and load one at a time, so that two never count on the same
// free memory.
//
// The lock is a bound abstract socket. It needs no shared directory or user, which hardened units lack, and the
// kernel releases it when its holder dies. Wardens in different network namespaces do not see each other's.
package turn

import (
	"errors"
	"net"
	"slices"
	"syscall"
)

// Turn is the right to load onto some cards. Its zero value holds none.
type Turn struct{ locks map[string]*net.UnixConn }

// Try takes every named card or none. It reports false if another warden holds one of them.
func Try(cards []string) (Turn, bool) {
	t := Turn{locks: map[string]*net.UnixConn{}}
	for _, card := range slices.Sorted(slices.Values(cards)) { // one order, so that two never thwart each other
		lock, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@llama-warden/turn/" + card})
		switch {
		case err == nil:
			t.locks[card] = lock
		case errors.Is(err, syscall.EADDRINUSE):
			t.Release()
			return Turn{}, false
		}
		// Any other failure means that no lock is to be had here, and the launch goes ahead without one.
	}
	return t, true
}

// Keep gives back every card but the named ones.
func (t Turn) Keep(cards []string) {
	for card, lock := range t.locks {
		if !slices.Contains(cards, card) {
			_ = lock.Close()
			delete(t.locks, card)
		}
	}
}

// Release gives all cards back. It may be called more than once.
func (t Turn) Release() { t.Keep(nil) }
