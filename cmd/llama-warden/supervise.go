package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"llama-warden/internal/llamabin"
	"llama-warden/internal/nvml"
	"llama-warden/internal/output"
	"llama-warden/internal/systemd"
	"llama-warden/llama"
	"llama-warden/metrics"
	"llama-warden/supervisor"
	"llama-warden/supervisor/child"
	"llama-warden/supervisor/control"
	"llama-warden/supervisor/gateway"
	"llama-warden/supervisor/settings"
)

// flushDeadline is how long a slow reader of the output can delay the exit.
const flushDeadline = 2 * time.Second

func supervise(ctx context.Context, args []string) int {
	set, err := settings.Load(args, os.Environ())
	if err != nil {
		systemd.Status(err.Error())
		return finish(err)
	}
	if llama.ExitsAtOnce(set.Args) {
		return finish(becomeServer(set))
	}
	// The cores are the server's. One is plenty here, and spares each request a hand-over between threads.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	c := supervisor.Config{
		Version: release(), Settings: set, Board: new(control.Board),
		Stdout: output.New(os.Stdout), Stderr: output.New(os.Stderr),
		Reread: func(ctx context.Context, current llama.Launch) (settings.Settings, llama.Launch, error) {
			return reread(ctx, args, current)
		},
	}
	c.Log = hclog.New(&hclog.LoggerOptions{Name: "llama-warden", Level: set.LogLevel, JSONFormat: set.LogJSON, Output: c.Stderr.Urgent()})
	for _, ignored := range set.Ignored {
		c.Log.Warn("ignoring " + ignored)
	}
	if err = wireAndRun(ctx, c); err != nil {
		reportEnd(c, err)
	}
	ctx, cancel := context.WithTimeout(ctx, flushDeadline)
	defer cancel()
	c.Stderr.Flush(ctx)
	c.Stdout.Flush(ctx)
	return exitCode(err)
}

// becomeServer replaces the warden with the server, for the flags that only print something.
func becomeServer(set settings.Settings) error {
	path, err := llamabin.Find(set.Server)
	if err != nil {
		return err
	}
	err = syscall.Exec(path, append([]string{path}, set.Args...), os.Environ())
	return fmt.Errorf("run %s: %w", path, err)
}

func reread(ctx context.Context, args []string, current llama.Launch) (settings.Settings, llama.Launch, error) {
	set, err := settings.Load(args, os.Environ())
	if err != nil {
		return set, llama.Launch{}, err
	}
	build, err := set.Build(ctx, current.Env)
	if err != nil {
		return set, llama.Launch{}, err
	}
	launch, err := current.Edited(build, set.Args)
	return set, launch, err
}

// wireAndRun opens what the supervisor works with, runs it, and closes it all again.
func wireAndRun(ctx context.Context, c supervisor.Config) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.Stop, c.Reload = listenForRequests(ctx, c)
	if os.Getpid() == 1 {
		go child.ReapOrphans(ctx)
	}
	public, err := systemd.Listener()
	if err != nil {
		return err
	}
	c.GPUs = startMonitor(ctx)
	defer c.GPUs.Close()
	if c.Launch, err = c.Settings.Launch(ctx, os.Environ()); err != nil {
		return err
	}
	if public == nil {
		c.Hosts = []string{c.Launch.Service.Host}
		if public, err = gateway.Listen(c.Launch.Service); err != nil {
			return err
		}
	} else {
		if address, ok := public.Addr().(*net.TCPAddr); ok {
			c.Hosts = []string{address.IP.String()}
		}
		// While the warden drains, new clients then queue in systemd's socket for its successor.
		c.Stopping = func() { _ = public.Close() }
	}
	defer public.Close()

	dir, err := control.Open(ctx, c.Settings.StateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	c.Address, c.Socket = public.Addr().String(), dir.ServerSocket()

	scrape := metrics.Handler(c.Board)
	c.Gateway, err = gateway.New(gateway.Config{
		Service: c.Launch.Service, Socket: c.Socket, Log: c.Log, Metrics: scrape, Status: http.HandlerFunc(c.Board.ServePublic),
	})
	if err != nil {
		return err
	}
	if c.Settings.Metrics != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Settings.Metrics)
		if err != nil {
			return fmt.Errorf("the metrics address: %w", err)
		}
		defer listener.Close()
		c.Log.Info("metrics on " + listener.Addr().String())
		go serveAside(listener, monitoring(c.Board, scrape), c.Log)
	}
	go serveAside(dir.Listener, http.HandlerFunc(c.Board.ServePrivate), c.Log)
	go func() {
		if err := c.Gateway.Serve(public); err != nil {
			c.Log.Error("the public address no longer accepts clients", "error", err)
		}
	}()

	return supervisor.Run(c)
}

// startMonitor runs the NVML helper from the kernel's link to this program, which survives a package upgrade.
// It starts at once, so that NVML initialises while the launch and its files are read.
func startMonitor(ctx context.Context) *nvml.Monitor {
	monitor := nvml.NewMonitor("/proc/self/exe")
	go func() { _, _ = monitor.Sample(ctx) }() // whoever needs a sample meets the same error
	return monitor
}

// listenForRequests turns signals and edits of the config file into requests to stop and to reload.
func listenForRequests(ctx context.Context, c supervisor.Config) (stop chan os.Signal, reload chan os.Signal) {
	stop, reload = make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(reload, syscall.SIGHUP)
	// Go would otherwise exit when the reader of its output goes away.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if c.Settings.Config == "" {
		return stop, reload
	}
	err := settings.Watch(ctx, c.Settings.Config, func() {
		select {
		case reload <- syscall.SIGHUP:
		default: // one is already waiting, and will read this edit too
		}
	})
	if err != nil {
		c.Log.Warn("edits of the config file need a SIGHUP", "error", err)
	}
	return stop, reload
}

func monitoring(board *control.Board, scrape http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", scrape)
	mux.HandleFunc("GET /status", board.ServePublic)
	mux.HandleFunc("GET /livez", board.ServeLive)
	mux.HandleFunc("GET /readyz", board.ServeReady)
	return mux
}

// serveAside answers until the listener is closed.
func serveAside(listener net.Listener, handler http.Handler, log hclog.Logger) {
	server := http.Server{
		Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		log.Error("stopped answering on "+listener.Addr().String(), "error", err)
	}
}

// reportEnd says why the warden gives up. The first line stands alone, since it is all that systemd shows.
func reportEnd(c supervisor.Config, err error) {
	fatal, ok := errors.AsType[*supervisor.FatalError](err)
	if !ok {
		fatal = &supervisor.FatalError{Headline: "stopped: " + err.Error()}
	}
	systemd.Status(fatal.Headline)
	switch detail := strings.Trim(fatal.Detail, "\n"); {
	case detail == "":
		c.Log.Error(fatal.Headline)
	case c.Settings.LogJSON:
		c.Log.Error(fatal.Headline, "detail", detail)
	default:
		c.Log.Error(fatal.Headline + "\n\n" + detail)
	}
}
