// Package llamaapi asks a llama-server about itself over its private socket.
package llamaapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net"
	"net/http"
	"slices"

	"llama-warden/llama"
)

// maxReply is far above the largest reply, which is /props with its chat template.
const maxReply = 16 << 20

// ErrRefused means that the server answered, but does not offer what was asked for.
var ErrRefused = errors.New("refused")

// Client talks to one server. Its calls have no deadline but their context's.
type Client struct {
	http    *http.Client
	service llama.Service
}

// New returns a client for the server that listens on socket.
func New(socket string, service llama.Service) *Client {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
		DisableKeepAlives: true, // an idle connection pins one of the server's threads
	}
	return &Client{http: &http.Client{Transport: transport}, service: service}
}

// Loaded reports whether the server has finished loading. Until then it answers every route with 503.
func (c *Client) Loaded(ctx context.Context) bool {
	status, _, err := c.call(ctx, http.MethodGet, "/v1/health", nil) // the one path that no build logs
	return err == nil && status != http.StatusServiceUnavailable
}

// Props is what the server says that it runs with.
type Props struct {
	Defaults struct {
		SlotContext int `json:"n_ctx"`
	} `json:"default_generation_settings"`
	Slots    int  `json:"total_slots"`
	Sleeping bool `json:"is_sleeping"`
}

// Props reads /props, which does not wake a sleeping server.
func (c *Client) Props(ctx context.Context) (Props, error) {
	var props Props
	body, err := c.expect(ctx, http.MethodGet, "/props", nil)
	if err != nil {
		return props, err
	}
	if err := json.Unmarshal(body, &props); err != nil {
		return props, fmt.Errorf("read /props: %w", err)
	}
	return props, nil
}

// WarmUp evaluates a prompt of that many tokens, so that the server makes its first-use allocations.
func (c *Client) WarmUp(ctx context.Context, tokens int, embeddings bool) error {
	const token = 100 // any token will do, and every vocabulary has this many
	prompt := slices.Repeat([]int{token}, tokens)
	path, request := "/completion", warmUp{Prompt: prompt, Predict: 2} // the second token takes the decoding path
	if embeddings {
		path, request = "/embedding", warmUp{Content: prompt}
	}
	body, err := json.Marshal(request)
	if err != nil {
		return fmt.Errorf("encode the warm-up request: %w", err)
	}
	_, err = c.expect(ctx, http.MethodPost, path, body)
	return err
}

type warmUp struct {
	Prompt      []int `json:"prompt,omitempty"`
	Content     []int `json:"content,omitempty"`
	Predict     int   `json:"n_predict,omitempty"`
	CachePrompt bool  `json:"cache_prompt"`
}

// Pulse is the decode loop's answer to being asked how far it is.
type Pulse struct {
	// Asleep is true while the model is unloaded or loading again; Working while a slot has a task.
	Asleep, Working bool
	// Counters changes whenever the server has decoded anything.
	Counters uint64
}

// HasPulse reports whether the server has an endpoint that shows its progress.
func (c *Client) HasPulse() bool { return !c.service.Router && (c.service.Slots || c.service.Metrics) }

// Pulse asks through the server's task queue, so it blocks while the decode loop does. It never wakes the server.
func (c *Client) Pulse(ctx context.Context) (Pulse, error) {
	path, idle := "/slots", func(body []byte) bool { return !bytes.Contains(body, []byte(`"is_processing":true`)) }
	if !c.service.Slots {
		path, idle = "/metrics", func(body []byte) bool { return bytes.Contains(body, []byte("\nllamacpp:requests_processing 0\n")) }
	}
	if c.service.Sleeps {
		if props, err := c.Props(ctx); err != nil || props.Sleeping {
			return Pulse{Asleep: props.Sleeping}, err
		}
	}
	body, err := c.expect(ctx, http.MethodGet, path, nil)
	if err != nil {
		return Pulse{}, err
	}
	digest := fnv.New64a()
	_, _ = digest.Write(body)
	return Pulse{Working: !idle(body), Counters: digest.Sum64()}, nil
}

func (c *Client) expect(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	status, reply, err := c.call(ctx, method, path, body)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s: %w with status %d", path, ErrRefused, status)
	}
	return reply, err
}

func (c *Client) call(ctx context.Context, method, path string, body []byte) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+c.service.APIPrefix+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, fmt.Errorf("ask for %s: %w", path, err)
	}
	request.Header.Set("Content-Type", "application/json")
	if len(c.service.APIKeys) > 0 {
		request.Header.Set("Authorization", "Bearer "+c.service.APIKeys[0])
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, fmt.Errorf("ask for %s: %w", path, err)
	}
	defer response.Body.Close()
	if reply, err = io.ReadAll(io.LimitReader(response.Body, maxReply)); err != nil {
		return 0, nil, fmt.Errorf("read %s: %w", path, err)
	}
	return response.StatusCode, reply, nil
}
