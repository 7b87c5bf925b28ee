package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

// A client asks again and again. One with little patience hangs up, wherever its request has got to.
type client struct {
	stream   bool
	chat     bool
	patience time.Duration
}

var clients = []client{
	{patience: rig.Patience},
	{patience: rig.Patience},
	{stream: true, patience: rig.Patience},
	{stream: true, chat: true, patience: rig.Patience},
	{patience: 15 * time.Millisecond},
	{stream: true, patience: 40 * time.Millisecond},
}

const tokens = 8

func (c client) request() (path, body string) {
	path, prompt := "/completion", `"prompt":[300,301]`
	if c.chat {
		path, prompt = "/v1/chat/completions", `"messages":[{"role":"user","content":"Hello"}]`
	}
	// The simulated driver computes nothing, so the bias picks the token. A stream is sampled, to be extended.
	return path, fmt.Sprintf(`{%s,"n_predict":%d,"ignore_eos":true,"logit_bias":[[400,100]],"stream":%t}`, prompt, tokens, c.stream)
}

// whole reports whether the answer has all its tokens, once.
func (c client) whole(body string) bool {
	switch {
	case c.chat:
		return strings.Count(body, `"delta":{"content":"`) == tokens && strings.HasSuffix(body, "data: [DONE]\n\n")
	case c.stream:
		return strings.Count(body, `"tokens":[400]`) == tokens && strings.Contains(body, `"stop":true`)
	}
	return gjson.Get(body, "tokens_predicted").Int() == tokens
}

type tally struct{ answered, refused, abandoned atomic.Int64 }

func (t *tally) String() string {
	return fmt.Sprintf("%d requests answered, %d requests refused with an error, %d abandoned by their client",
		t.answered.Load(), t.refused.Load(), t.abandoned.Load())
}

// run returns the first outcome that is neither a whole answer nor an honest error.
func (c client) run(ctx context.Context, x *trial) error {
	web := &http.Client{Timeout: c.patience, Transport: &http.Transport{}}
	defer web.CloseIdleConnections()
	path, request := c.request()
	for ctx.Err() == nil {
		x.floor.RLock()
		code, body, err := post(web, x.URL+path, key, request)
		x.floor.RUnlock()
		switch {
		case err != nil && c.patience < rig.Patience:
			x.tally.abandoned.Add(1)
		case err != nil:
			_, slots := x.Get("/slots")
			return fmt.Errorf("a request broke: %w; %+v; %d slots were busy", err, x.Status().Requests, strings.Count(slots, `"is_processing":true`))
		case code == http.StatusOK && c.whole(body):
			x.tally.answered.Add(1)
		case code >= http.StatusInternalServerError && gjson.Get(body, "error.message").Exists():
			x.tally.refused.Add(1)
		default:
			return fmt.Errorf("a request got status %d and %q; %+v", code, body, x.Status().Requests)
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

// intrude asks again and again with no key, and returns the first answer that is not a refusal.
func intrude(ctx context.Context, x *trial) error {
	web := &http.Client{Timeout: rig.Patience, Transport: &http.Transport{}}
	defer web.CloseIdleConnections()
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if code, body, err := post(web, x.URL+"/tokenize", "", `{"content":"a"}`); code != http.StatusUnauthorized {
			return errors.Join(fmt.Errorf("a request with no key got status %d and %q", code, body), err)
		}
	}
	return nil
}

func post(web *http.Client, url, key, text string) (code int, body string, err error) {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(text))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := web.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}
