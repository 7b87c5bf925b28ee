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
	patience time.Duration
}

var clients = []client{
	{false, rig.Patience},
	{false, rig.Patience},
	{true, rig.Patience},
	{true, rig.Patience},
	{false, 15 * time.Millisecond},
	{true, 40 * time.Millisecond},
}

type tally struct{ answered, cut, refused, abandoned atomic.Int64 }

func (t *tally) String() string {
	return fmt.Sprintf("%d requests answered, %d streams ended by an error event, %d requests refused with an error, %d abandoned by their client",
		t.answered.Load(), t.cut.Load(), t.refused.Load(), t.abandoned.Load())
}

// run returns the first outcome that is neither a whole answer nor an honest error.
func (c client) run(ctx context.Context, x *trial) error {
	web := &http.Client{Timeout: c.patience, Transport: &http.Transport{}}
	defer web.CloseIdleConnections()
	request := fmt.Sprintf(`{"prompt":[300,301],"n_predict":8,"ignore_eos":true,"temperature":0,"logit_bias":[[400,100]],"stream":%t}`, c.stream)
	for ctx.Err() == nil {
		x.floor.RLock()
		code, body, err := post(web, x.URL+"/completion", key, request)
		x.floor.RUnlock()
		last := body
		if c.stream && code == http.StatusOK {
			_, last, _ = strings.Cut(body[max(strings.LastIndex(body, "data: "), 0):], "data: ")
		}
		switch isError := gjson.Get(last, "error.message").Exists(); {
		case err != nil && c.patience < rig.Patience:
			x.tally.abandoned.Add(1)
		case err != nil:
			_, slots := x.Get("/slots")
			return fmt.Errorf("a request broke: %w; %+v; %d slots were busy", err, x.Status().Requests, strings.Count(slots, `"is_processing":true`))
		case code == http.StatusOK && gjson.Get(last, "stop").Bool() && gjson.Get(last, "tokens_predicted").Int() == 8:
			x.tally.answered.Add(1)
		case code == http.StatusOK && c.stream && isError:
			x.tally.cut.Add(1)
		case code >= http.StatusInternalServerError && isError:
			x.tally.refused.Add(1)
		default:
			return fmt.Errorf("a request got status %d and %q", code, body)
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
