package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"llama-warden/internal/systemd"
	"llama-warden/llama"
	"llama-warden/supervisor/control"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/lifecycle"
	"llama-warden/supervisor/settings"
)

// publicSide is the sockets that clients use, and the service manager that may have opened them.
type publicSide struct {
	systemd.Manager
	listeners []net.Listener
	hosts     []string
	inherited bool
}

func inheritPublic() (*publicSide, error) {
	listeners, err := systemd.Listeners()
	p := &publicSide{listeners: listeners, inherited: len(listeners) > 0}
	for _, listener := range listeners {
		if address, ok := listener.Addr().(*net.TCPAddr); ok {
			p.hosts = append(p.hosts, address.IP.String())
		}
	}
	return p, llama.Invalid(err)
}

// open listens where the server would have, unless sockets were inherited.
func (p *publicSide) open(service llama.Service) (err error) {
	if !p.inherited {
		p.hosts = service.Hosts
	}
	if err := service.CheckExposure(p.hosts); err != nil || p.inherited {
		return err
	}
	p.listeners, err = gateway.Listen(service)
	return err
}

func (p *publicSide) address() string {
	var each []string
	for _, listener := range p.listeners {
		each = append(each, listener.Addr().String())
	}
	return strings.Join(each, ", ")
}

// Stopping also lets go of inherited sockets, so that new clients queue in them for the warden's successor.
func (p *publicSide) Stopping() {
	if p.Manager.Stopping(); p.inherited {
		p.close()
	}
}

func (p *publicSide) close() {
	for _, listener := range p.listeners {
		_ = listener.Close() // the gateway may have been first
	}
}

// listenForRequests turns signals and edits of the config file into events.
func (w *warden) listenForRequests(ctx context.Context, configFile string) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	// Go would otherwise exit when the reader of its output goes away.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		for received := range signals {
			if received == syscall.SIGHUP {
				w.tell(ctx, lifecycle.EditNoticed{})
			} else {
				w.tell(ctx, lifecycle.StopRequested{})
			}
		}
	}()
	if configFile == "" {
		return
	}
	if err := settings.Watch(ctx, configFile, func() { w.tell(ctx, lifecycle.EditNoticed{}) }); err != nil {
		w.log.Warn("edits of the config file need a SIGHUP", "error", err)
	}
}

func (w *warden) tell(ctx context.Context, event lifecycle.Event) {
	select {
	case w.events <- event:
	case <-ctx.Done():
	}
}

// operating is what the control socket offers.
func (w *warden) operating() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", w.board.ServePrivate)
	mux.HandleFunc("POST /forget", func(response http.ResponseWriter, r *http.Request) {
		done := make(chan struct{})
		select {
		case w.forget <- done:
			if <-done; w.router != nil {
				w.router.Forget()
			}
			w.board.ServePrivate(response, r)
		case <-r.Context().Done():
		}
	})
	return mux
}

func monitoring(board *control.Board, scrape http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", scrape)
	mux.HandleFunc("GET /status", board.ServePublic)
	mux.HandleFunc("GET /livez", board.ServeLive)
	mux.HandleFunc("GET /readyz", board.ServeReady)
	return mux
}

// serving returns a function that answers on a listener until that is closed.
func (w *warden) serving(handler http.Handler) func(net.Listener) {
	server := http.Server{
		Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: w.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	return func(listener net.Listener) {
		if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
			w.log.Error("stopped answering on "+listener.Addr().String(), "error", err)
		}
	}
}
