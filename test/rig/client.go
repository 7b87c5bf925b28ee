package rig

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
)

const (
	// Ordinary tokens start here in every vocabulary of the zoo.
	ordinaryToken = 300
	// A full prompt leaves this much of its slot for the answer.
	answerRoom = 8
)

// An idle connection would pin one of the server's few threads.
var transport = &http.Transport{DisableKeepAlives: true}

// Client makes requests to a server. Its methods are safe from any goroutine.
type Client struct {
	// URL is where the server listens, such as "http://127.0.0.1:20000". A test
	// may add a path prefix to it.
	URL string
	// APIKey, once a test sets it, is sent with every request.
	APIKey string

	t testing.TB
}

// Connect returns a client for a host and port that no Process stands for.
func Connect(t testing.TB, address string) *Client {
	return &Client{t: t, URL: "http://" + address}
}

// Ready waits until /health says that it serves, and reports false if it ended first.
func (p *Process) Ready() bool {
	p.t.Helper()
	return p.poll("it was ready", p.healthy)
}

// AwaitReady is Ready for a process that must not end.
func (p *Process) AwaitReady() {
	p.t.Helper()
	p.Await("it was ready", p.healthy)
}

func (p *Process) healthy() bool {
	status, _ := p.Get("/health")
	return status == http.StatusOK
}

// Get requests a path. If no whole answer comes, the status is 0 and the body is
// the error.
func (c *Client) Get(path string) (status int, body string) {
	return c.request(http.MethodGet, path, "")
}

// Post sends JSON to a path, and answers as Get does.
func (c *Client) Post(path, json string) (status int, body string) {
	return c.request(http.MethodPost, path, json)
}

func (c *Client) request(method, path, json string) (status int, body string) {
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.URL+path, strings.NewReader(json))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	response, err := (&http.Client{Timeout: Patience, Transport: transport}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(answer)
}

// Prompt has the server evaluate a prompt of this many tokens, none of them from its cache.
func (c *Client) Prompt(tokens int) error {
	const anySlot = -1
	return c.complete(anySlot, tokens)
}

func (c *Client) complete(slot, tokens int) error {
	token := strconv.Itoa(ordinaryToken + 1 + slot)
	status, body := c.Post("/completion", fmt.Sprintf(
		`{"prompt":[%s%s],"id_slot":%d,"n_predict":2,"ignore_eos":true,"cache_prompt":false}`,
		strings.Repeat(token+",", tokens-1), token, slot))
	if status != http.StatusOK {
		return fmt.Errorf("a prompt of %d tokens got status %d: %s", tokens, status, body)
	}
	return nil
}

var loggedContext = regexp.MustCompile(`llama_context: n_ctx += (\d+)`)

// Fill takes the server to its peak: one slot to the longest prompt that it
// accepts, then all slots at once to their share of the whole context.
func (p *Process) Fill() error {
	status, props := p.Get("/props")
	if status != http.StatusOK {
		return fmt.Errorf("/props got status %d: %s", status, props)
	}
	longest, slots := int(gjson.Get(props, "default_generation_settings.n_ctx").Int()), int(gjson.Get(props, "total_slots").Int())
	if err := p.complete(0, longest-answerRoom); err != nil || slots == 1 {
		return err
	}

	// Only the log tells whether the slots share their cells. Where it is silent, assume so.
	whole := longest
	if logged := loggedContext.FindAllStringSubmatch(p.Output(), -1); logged != nil {
		whole, _ = strconv.Atoi(logged[len(logged)-1][1]) // the pattern admits only digits
	}
	failures := make([]error, slots)
	var requests sync.WaitGroup
	for slot := range slots {
		requests.Go(func() { failures[slot] = p.complete(slot, max(min(longest, whole/slots)-answerRoom, 1)) })
	}
	requests.Wait()
	return errors.Join(failures...)
}
