// Package gateway owns the public port and makes a restart of llama-server
// look like one slow request.
//
// A request is classified (route.go), its body is stored (spool.go), and it
// waits at the gate (gate.go) until a server can take it. An exchange
// (exchange.go) then sends it over the private socket (upstream.go), as often
// as that is safe, and relays the answer (relay.go, stream.go).
//
// The supervisor drives the gateway from one goroutine:
//
//	New -> Open -> [Hold -> Drained] -> Down -> Open -> ... -> Close
//
// Activity and SetHoldTimeout may be called from any goroutine.
package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"llama-warden/llama"
)

// DefaultHoldTimeout is how long a request waits for a server until
// SetHoldTimeout says otherwise.
const DefaultHoldTimeout = 5 * time.Minute

// Every limit of the gateway. docs/requests.md explains them to users.
const (
	maxWaiting        = 2048 // requests at the gate
	maxWaitingKeyless = 128  // requests without a valid key, counted apart

	smallBody    = 8 << 10   // always kept in RAM
	maxBodyInRAM = 1 << 20   // kept in RAM while ramBudget lasts
	maxBody      = 128 << 20 // larger bodies pass through once
	ramBudget    = 4 << 20
	fileBudget   = 1 << 30
	maxHeader    = 128 << 10
	maxEvent     = 64 << 20

	maxTries      = 4 // on one living server; a dying one can swallow three
	maxSuspicions = 3 // deaths that a request may have caused
	maxDeaths     = 8 // deaths of any kind
	aloneAfter    = 3 // deaths of any kind before a request is replayed alone
	routerPause   = 500 * time.Millisecond

	sendWindow        = 64 << 10    // a client must send this much...
	sendTimeout       = time.Minute // ...in this time
	readerTimeout     = 10 * time.Minute
	clientIdle        = 2 * time.Minute
	upstreamIdle      = time.Second // llama-server hangs up after five
	pingInterval      = 15 * time.Second
	watchInterval     = time.Second
	quickTimeout      = 3 * time.Second
	lastErrorsTimeout = time.Second // for the last errors to reach their clients
)

// Blame says whether a request may have caused the server's exit.
type Blame int

const (
	// Blameless means that the warden or an outsider stopped the server.
	Blameless Blame = iota
	// Suspect means a crash, a hang or a memory failure.
	Suspect
)

// Config is what a Gateway needs to know.
type Config struct {
	Service llama.Service
	Socket  string // where every server listens
	Log     hclog.Logger

	// Metrics and Status answer /warden/metrics and /warden/status.
	// The gateway decides who may ask.
	Metrics, Status http.Handler
}

// Gateway is the public face of a succession of servers.
type Gateway struct {
	log     hclog.Logger
	own     map[string]http.Handler
	front   atomic.Pointer[front]
	server  http.Server
	gate    *gate
	spools  *spools
	carried carried
	tally   tally

	pingInterval time.Duration
}

// New returns a gateway that answers as a loading llama-server does until the
// first Open. It fails if the TLS files cannot be used.
func New(c Config) (*Gateway, error) {
	g := &Gateway{
		log:  c.Log,
		own:  map[string]http.Handler{"/warden/metrics": c.Metrics, "/warden/status": c.Status},
		gate: newGate(c.Socket),
		// The socket's directory is sure to be writable, but is often in RAM.
		spools:       newSpools(os.TempDir(), filepath.Dir(c.Socket)),
		pingInterval: pingInterval,
	}
	g.server = http.Server{
		Handler:                      http.HandlerFunc(g.handle),
		ReadTimeout:                  sendTimeout, // client moves it on as a body arrives
		IdleTimeout:                  clientIdle,
		MaxHeaderBytes:               maxHeader,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     c.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	if err := g.Reconfigure(c.Service); err != nil {
		return nil, err
	}
	return g, nil
}

// Serve answers clients on l. It returns nil after Close, or once l is closed.
func (g *Gateway) Serve(l net.Listener) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go g.watch(ctx)
	err := g.server.Serve(frontListener{l, &g.front})
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// SetHoldTimeout sets how long a request waits while no server serves.
func (g *Gateway) SetHoldTimeout(d time.Duration) { g.gate.setTimeout(d) }

// Reconfigure adopts the keys, prefix and certificate of the next server.
// On an error nothing changes.
func (g *Gateway) Reconfigure(s llama.Service) error {
	f, err := newFront(s)
	if err != nil {
		return err
	}
	g.front.Store(f)
	return nil
}

// Open releases the held requests to a server that is ready, over at most the
// given number of connections, idle ones included. A new server first gets
// the LoRA scales of its predecessor, and lost names the state that could not
// be carried over. On an error, requests stay held.
//
// Open also undoes a Hold that was not followed by Down.
func (g *Gateway) Open(ctx context.Context, connections int) (lost []string, err error) {
	if g.gate.current().severed() {
		g.Down(Blameless)
	}
	lost, err = g.carried.restore(ctx, api{g.gate.current(), g.front.Load()})
	if err != nil {
		return nil, err
	}
	g.tally.computeErrors.Store(0)
	g.gate.open(max(connections, 1))
	return lost, nil
}

// Hold makes new requests wait. Those in flight go on.
func (g *Gateway) Hold() { g.gate.hold() }

// Drained returns a channel that is closed once no request is in flight.
// Subscriptions, which never end, do not count.
func (g *Gateway) Drained() <-chan struct{} { return g.gate.drained() }

// Down reports that the server has exited, and implies Hold. Call it once for
// each exit, before the next server starts.
func (g *Gateway) Down(blame Blame) {
	g.gate.down(blame)
	g.carried.orphan()
}

// Close stops for good. Held and new requests get 503 at once. Those in flight
// have until ctx ends and then get an error, in which case Close returns ctx's.
func (g *Gateway) Close(ctx context.Context) error {
	g.gate.close()
	var err error
	select {
	case <-g.gate.drained():
	case <-ctx.Done():
		err = ctx.Err()
	}
	g.gate.current().sever()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastErrorsTimeout)
	defer cancel()
	if g.server.Shutdown(last) != nil {
		return errors.Join(err, g.server.Close())
	}
	return err
}
