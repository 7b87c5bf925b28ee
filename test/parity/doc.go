// Package parity tests, through the warden's binary and the real llama-server,
// that clients cannot tell a wrapped server from a bare one, except that it
// survives its own death.
package parity
