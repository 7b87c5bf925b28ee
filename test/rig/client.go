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

	"github.com/tidwall/gjson"
)

const (
	// Ordinary tokens start here in every vocabulary of the zoo.
	ordinaryToken = 300
	// A full prompt leaves this much of its slot for the answer.
	answerRoom = 8
)

// An idle connection would pin one of the server's few threads.
var client = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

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
// the error. Like every request method here, it is safe from any goroutine.
func (p *Process) Get(path string) (status int, body string) {
	return p.request(http.MethodGet, path, "")
}

// Post sends JSON to a path, and answers as Get does.
func (p *Process) Post(path, json string) (status int, body string) {
	return p.request(http.MethodPost, path, json)
}

func (p *Process) request(method, path, json string) (status int, body string) {
	request, err := http.NewRequestWithContext(p.t.Context(), method, p.URL+path, strings.NewReader(json))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	if p.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+p.APIKey)
	}
	response, err := client.Do(request)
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
func (p *Process) Prompt(tokens int) error {
	const anySlot = -1
	return p.complete(anySlot, tokens)
}

func (p *Process) complete(slot, tokens int) error {
	token := strconv.Itoa(ordinaryToken + 1 + slot)
	status, body := p.Post("/completion", fmt.Sprintf(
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
