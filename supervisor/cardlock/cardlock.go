// Package cardlock lets the wardens on a machine plan and load one at a time, so that two never count on the same
// free memory.
//
// The lock is a bound abstract socket. It needs no shared directory or user, which hardened units lack, and the
// kernel releases it when its holder dies. Wardens in different network namespaces do not see each other's.
package cardlock

import (
	"errors"
	"net"
	"slices"
	"syscall"
)

// Lock is the right to load onto some cards. Its zero value holds none.
type Lock struct{ locks map[string]*net.UnixConn }

// Try takes every named card or none. It reports false if another warden holds one of them.
func Try(cards []string) (Lock, bool) {
	l := Lock{locks: map[string]*net.UnixConn{}}
	for _, card := range slices.Sorted(slices.Values(cards)) { // one order, so that two never thwart each other
		lock, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@llama-warden/turn/" + card})
		switch {
		case err == nil:
			l.locks[card] = lock
		case errors.Is(err, syscall.EADDRINUSE):
			l.Release()
			return Lock{}, false
		}
		// Any other failure means that no lock is to be had here, and the launch goes ahead without one.
	}
	return l, true
}

// Keep gives back every card but the named ones.
func (l Lock) Keep(cards []string) {
	for card, lock := range l.locks {
		if !slices.Contains(cards, card) {
			_ = lock.Close()
			delete(l.locks, card)
		}
	}
}

// Release gives all cards back. It may be called more than once.
func (l Lock) Release() { l.Keep(nil) }
