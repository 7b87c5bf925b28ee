package llamaapi

import (
	"bytes"
	"context"
	"errors"
	"hash/fnv"
	"net/http"
	"slices"
)

// Health reports whether the server has finished loading. With no error, its HTTP threads run.
func (c *Client) Health(ctx context.Context) (loaded bool, err error) {
	_, err = c.call(ctx, http.MethodGet, "/v1/health", nil) // the one path that no build logs
	if refusal, answered := errors.AsType[*StatusError](err); answered {
		return refusal.Code != http.StatusServiceUnavailable, nil // until then every route gets 503
	}
	return err == nil, err
}

// Props is what the server says that it runs with.
type Props struct {
	Defaults struct {
		SlotContext int      `json:"n_ctx"`
		Sampling    Sampling `json:"params"`
	} `json:"default_generation_settings"`
	Slots    int  `json:"total_slots"`
	Sleeping bool `json:"is_sleeping"`
}

// Sampling is the settings that decide whether a request gets the same answer each time.
type Sampling struct {
	Temperature float64 `json:"temperature"`
	TopK        int64   `json:"top_k"`
	Seed        int64   `json:"seed"`
}

// Props reads /props, which does not wake a sleeping server.
func (c *Client) Props(ctx context.Context) (Props, error) { return get[Props](ctx, c, "/props") }

// Evaluate has the server read a prompt of that many tokens, and decode unless it only embeds.
func (c *Client) Evaluate(ctx context.Context, tokens int, embeddings bool) error {
	type request struct {
		Prompt      []int `json:"prompt,omitempty"`
		Content     []int `json:"content,omitempty"`
		Predict     int   `json:"n_predict,omitempty"`
		CachePrompt bool  `json:"cache_prompt"`
	}
	const token = 100 // any token will do, and every vocabulary has this many
	prompt := slices.Repeat([]int{token}, tokens)
	if embeddings {
		return post(ctx, c, "/embedding", request{Content: prompt})
	}
	return post(ctx, c, "/completion", request{Prompt: prompt, Predict: 2}) // the second token takes the decoding path
}

// Progress is the decode loop's answer to being asked how far it is.
type Progress struct {
	// Asleep is true while the model is unloaded or loading again; Working while a slot has a task.
	Asleep, Working bool
	// Counters changes whenever the server has decoded anything.
	Counters uint64
}

// Progress asks through the server's task queue, so it blocks while the decode loop does. It never wakes the server.
func (c *Client) Progress(ctx context.Context) (Progress, error) {
	// A server that is waking answers nothing, and only its log tells that from a hang.
	if s := c.Service; s.Router || !s.Slots && !s.Metrics || s.Sleeps && s.LogsDisabled {
		return Progress{}, errors.ErrUnsupported
	}
	if c.Service.Sleeps {
		if props, err := c.Props(ctx); err != nil || props.Sleeping {
			return Progress{Asleep: props.Sleeping}, err
		}
	}
	if c.Service.Slots {
		slots, err := c.call(ctx, http.MethodGet, "/slots", nil)
		if err == nil || !c.Service.Metrics {
			return Progress{Working: bytes.Contains(slots, []byte(`"is_processing":true`)), Counters: digest(slots)}, err
		}
	}
	page, err := c.call(ctx, http.MethodGet, "/metrics", nil)
	// The other series also move when clients come and go.
	_, decodes, _ := bytes.Cut(page, []byte("\nllamacpp:n_decode_total "))
	decodes, _, _ = bytes.Cut(decodes, []byte("\n"))
	if len(decodes) == 0 {
		decodes = page
	}
	return Progress{Working: !bytes.Contains(page, []byte("\nllamacpp:requests_processing 0\n")), Counters: digest(decodes)}, err
}

func digest(text []byte) uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write(text)
	return sum.Sum64()
}

// AdaptersPath is the endpoint for the scales of LoRA adapters.
const AdaptersPath = "/lora-adapters"

// Adapter is a LoRA adapter that the server has loaded.
type Adapter struct {
	ID    int     `json:"id"`
	Path  string  `json:"path"`
	Scale float64 `json:"scale"`
}

// Adapters lists the adapters and their scales.
func (c *Client) Adapters(ctx context.Context) ([]Adapter, error) {
	return get[[]Adapter](ctx, c, AdaptersPath)
}

// SetAdapters sets their scales.
func (c *Client) SetAdapters(ctx context.Context, adapters []Adapter) error {
	return post(ctx, c, AdaptersPath, adapters)
}
