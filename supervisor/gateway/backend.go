package gateway

import (
	"context"
	"sync/atomic"
	"time"

	"llama-warden/internal/llamaapi"
)

// A Backend is the way to one succession of servers: where its requests wait, and what is counted of them.
type Backend struct {
	gate    *gate
	policy  atomic.Pointer[Policy]
	carried carried
	tally   tally
}

// NewBackend returns one that has no server yet.
func NewBackend() *Backend {
	b := &Backend{gate: newGate(presentCapacity())}
	b.SetPolicy(Policy{HoldTimeout: DefaultHoldTimeout, ContinueStreams: true})
	return b
}

// Policy is what the user may choose of the gateway's conduct.
type Policy struct {
	HoldTimeout     time.Duration // how long a request waits while no server serves
	ContinueStreams bool
}

// SetPolicy takes effect at once.
func (b *Backend) SetPolicy(p Policy) {
	b.policy.Store(&p)
	b.gate.setTimeout(p.HoldTimeout)
}

// Attach names the server that has just been started. Before the first Open it serves its own loading page.
func (b *Backend) Attach(server *llamaapi.Client) { b.gate.attach(newUpstream(server)) }

// Open releases the held requests to the attached server, which is ready. It
// first gets the LoRA scales of its predecessor, and lost names the state that
// could not be carried over. It waits for the server until ctx ends. On an
// error, requests stay held.
func (b *Backend) Open(ctx context.Context, model Model) (lost []string, err error) {
	server := b.gate.current()
	server.model = model
	if lost, err = b.carried.restore(ctx, server.Client); err != nil {
		return nil, err
	}
	b.tally.clearErrors()
	b.gate.open(server)
	return lost, nil
}

// Hold makes new requests wait. Those in flight go on.
func (b *Backend) Hold() { b.gate.hold() }

// Resume undoes a Hold that was not followed by Disconnect or Down.
func (b *Backend) Resume() { b.gate.open(b.gate.current()) }

// Disconnect holds requests, and hangs up on the server.
func (b *Backend) Disconnect() { b.gate.lose(b.gate.current()) }

// Drained returns a channel that is closed once no request is in flight.
// Subscriptions, which never end, do not count.
func (b *Backend) Drained() <-chan struct{} { return b.gate.drained() }

// Down reports that the server has exited, and implies Hold. Call it once for
// each exit, before the next server starts.
func (b *Backend) Down(blame Blame) {
	b.gate.down(blame)
	b.carried.orphan()
}

// Abandon stops a model's backend for good, and gives the reason to the requests that are held or still come.
func (b *Backend) Abandon(model, reason string) { b.gate.close(errModelFailed(model, reason)) }

// Close stops for good. Held and new requests get 503 at once. Those in flight
// have until ctx ends and then get an error, in which case Close returns ctx's.
func (b *Backend) Close(ctx context.Context) (err error) {
	b.gate.close(errStopping)
	select {
	case <-b.gate.drained():
	case <-ctx.Done():
		err = ctx.Err()
	}
	b.gate.current().sever()
	return err
}
