package router

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"llama-warden/internal/llamaapi"
	"llama-warden/internal/systemd"
	"llama-warden/llama"
	"llama-warden/supervisor/child"
	"llama-warden/supervisor/control"
)

const (
	consultLimit = 30 * time.Second
	consultRetry = 5 * time.Millisecond
)

// Consult runs a router's catalogue just long enough to read its models.
func Consult(ctx context.Context, launch llama.Launch, stateDir string) ([]Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, consultLimit)
	defer cancel()
	dir, err := control.Open(ctx, stateDir, func(unused net.Listener) { _ = unused.Close() })
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	private, socket, err := dir.Prepare(0, launch)
	if err != nil {
		return nil, err
	}
	var last lastLines
	process, err := child.Start(child.Config{
		Path: private.Build.Path, Args: private.Args, Env: systemd.WithoutManager(private.Env),
		Stdout: io.Discard, Stderr: &last, Redactor: launch.Redactor(),
	})
	if err != nil {
		return nil, err
	}
	defer process.Exit()
	defer process.Kill()
	client := llamaapi.New(socket, private.Service)
	defer client.Close()
	for {
		if listing, err := client.Models(ctx); err == nil {
			return entriesOf(listing), nil
		}
		select {
		case <-process.Exited():
			return nil, llama.Invalid(fmt.Errorf("llama-server cannot read its models: %s", strings.Join(last, " ")))
		case <-ctx.Done():
			return nil, fmt.Errorf("llama-server did not list its models: %w", ctx.Err())
		case <-time.After(consultRetry):
		}
	}
}

// lastLines keeps a server's last words.
type lastLines []string

func (l *lastLines) Write(line []byte) (int, error) {
	const kept = 2
	if words := strings.Join(strings.Fields(string(line)), " "); words != "" {
		*l = append((*l)[max(len(*l)-kept+1, 0):], words)
	}
	return len(line), nil
}
