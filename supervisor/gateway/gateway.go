// Package gateway owns the public port and makes a restart of llama-server
// look like one slow request.
//
// A request is classified (route.go), its body is stored (spool.go), and it
// waits at the gate (gate.go) until a server can take it. An exchange
// (exchange.go) then sends it over the private socket (upstream.go), as often
// as that is safe, and relays the answer (relay.go, stream.go). A stream that
// breaks goes on at the next server (continue.go).
//
// Behind a router, each model has a backend of its own (models.go).
//
// A supervisor drives each backend from one goroutine:
//
//	New -> Attach -> Open -> [Hold -> Drained -> Resume] -> Down -> Attach -> Open -> ... -> Close
//
// Activity and SetPolicy may be called from any goroutine.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"llama-warden/llama"
)

// DefaultHoldTimeout is how long a request waits for a server until
// SetPolicy says otherwise.
const DefaultHoldTimeout = 5 * time.Minute

// MaxWaiting is how many requests may wait at a gate, or for one model to be loaded.
const MaxWaiting = 2048

// Every other limit of the gateway. docs/requests.md explains them to users.
const (
	maxWaitingKeyless = 128 // requests without a valid key, counted apart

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

	sendWindow        = 64 << 10    // a client must send this much...
	sendTimeout       = time.Minute // ...in this time
	readerTimeout     = 10 * time.Minute
	clientIdle        = 2 * time.Minute
	upstreamIdle      = time.Second     // llama-server hangs up after five
	halfClosedGrace   = 2 * time.Second // llama-server looks each second for a client that has stopped sending
	pingInterval      = 15 * time.Second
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
	Service     llama.Service
	Certificate *tls.Certificate // nil for plain HTTP
	SpareDir    func() string    // for large bodies, if the temporary folder is read-only
	Log         hclog.Logger
	Models      Models // for a router

	// Metrics and Status answer /warden/metrics and /warden/status.
	// The gateway decides who may ask.
	Metrics, Status http.Handler
}

// Gateway is the public face of a succession of servers.
type Gateway struct {
	*Backend        // a router's, if there are models
	models   Models // nil unless it is a router's

	log    hclog.Logger
	own    map[string]http.Handler
	front  atomic.Pointer[front]
	server http.Server
	spools *spools

	clients           *semaphore.Weighted // their descriptors
	warnOfDescriptors func()

	pingInterval time.Duration
}

// New returns a gateway that answers as a loading llama-server does until the
// first Open.
func New(c Config) *Gateway {
	room := presentCapacity()
	g := &Gateway{
		log:          c.Log,
		own:          map[string]http.Handler{"/warden/metrics": c.Metrics, "/warden/status": c.Status},
		Backend:      NewBackend(),
		models:       c.Models,
		spools:       newSpools(os.TempDir, c.SpareDir),
		pingInterval: pingInterval,
		clients:      semaphore.NewWeighted(int64(room.clients)),
		warnOfDescriptors: sync.OnceFunc(func() {
			c.Log.Warn("further clients wait to be accepted; raise the limit on open files", "clients", room.clients)
		}),
	}
	g.server = http.Server{
		Handler:                      http.HandlerFunc(g.handle),
		ConnContext:                  withPeer,
		ReadTimeout:                  sendTimeout, // client moves it on as a body arrives
		IdleTimeout:                  clientIdle,
		MaxHeaderBytes:               maxHeader,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     c.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	g.Configure(c.Service, c.Certificate)
	return g
}

// Serve answers clients on l. It returns nil after Close, or once l is closed.
func (g *Gateway) Serve(l net.Listener) error {
	err := g.server.Serve(g.newListener(l))
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// Configure adopts keys, a prefix and a certificate.
func (g *Gateway) Configure(s llama.Service, certificate *tls.Certificate) {
	g.front.Store(newFront(s, certificate))
}

// Close closes the gateway's own backend, and then its clients' connections.
func (g *Gateway) Close(ctx context.Context) error {
	err := g.Backend.Close(ctx)
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastErrorsTimeout)
	defer cancel()
	if g.server.Shutdown(last) != nil {
		return errors.Join(err, g.server.Close())
	}
	return err
}
