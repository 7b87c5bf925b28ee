package resume

import (
	"context"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// This file extends a chat, in any of its APIs: what was sent becomes an unfinished turn of the assistant's. A tool
// call cannot be given so. It is generated again after the text, and matched.

// A turn is what the assistant has said so far.
type turn struct{ reasoning, content string }

// A dialect is the codec of a chat.
type dialect interface {
	codec
	// cutTurn takes off the request a turn that the client began itself, if there is one.
	cutTurn(request document) (document, *turn, error)
	withTurn(request document, t turn) document
	// sample is a short request that is set up like this one.
	sample(request document) document
	// templateSettings is what reaches the chat template of the request's fields, as a chat names them.
	templateSettings(request document) document
}

var templateFields = []string{
	"chat_template_kwargs", "reasoning_format", "reasoning_effort", "continue_final_message", "add_generation_prompt", "echo",
}

func extendTurn(ctx context.Context, d dialect, at cut) (extension, error) {
	if at.request.get("grammar").Str != "" {
		return extension{}, unsupported("the server would start its grammar again")
	}
	request, own, err := d.cutTurn(at.request)
	if err != nil {
		return extension{}, err
	}
	sent := turn{at.sent.text(part{kind: reasoning}), at.sent.text(part{kind: content})}
	if sent == (turn{}) {
		return extension{}, unsupported("it has no text yet")
	}
	before := d.templateSettings(request)
	if own == nil { // otherwise the request already says how a turn goes on, and whether it is sent back
		if request.get("add_generation_prompt").Raw == "false" {
			return extension{}, unsupported("it has no generation prompt")
		}
		request = set(set(set(request, "continue_final_message", true), "add_generation_prompt", false), "echo", true)
	}
	preamble, echoes, err := tryTurn(ctx, d, at, request, sent.reasoning != "")
	if err != nil {
		return extension{}, err
	}
	whole := sent
	if own != nil && !echoes {
		whole = turn{own.reasoning + sent.reasoning, own.content + sent.content}
	}
	// White space after a schema's value ends it. A server may refuse to read as much of that as it generates.
	value := strings.TrimRight(whole.content, " \t\r\n")
	finished := own == nil && hasSchema(request) && !request.has("tools") && value != whole.content && gjson.Valid(value)
	if finished {
		whole.content = value
	}
	r, err := render(ctx, at.server, before, own, d.templateSettings(request), whole)
	if err != nil {
		return extension{}, err
	}
	e := extension{endpoint: at.endpoint, request: d.withTurn(request, r.turn), prompt: r.tokens, generated: r.tokens, suffix: r.suffix, finished: finished}
	if !echoes || finished {
		e.skipped = map[part]int{{kind: reasoning}: len(sent.reasoning), {kind: content}: len(sent.content)}
	} else if own == nil && sent.content != "" {
		e.preamble = preamble
	}
	if own == nil {
		e.generated, err = countGenerated(ctx, at, r.markup)
	}
	return e, err
}

// cutLastMessage is cutTurn for the APIs that have a list of messages.
func cutLastMessage(request document) (document, *turn, error) {
	path := "messages." + strconv.FormatInt(request.get("messages.#").Int()-1, 10)
	last := request.get(path)
	if last.Get("role").Str != "assistant" {
		return request, nil, nil
	}
	own, plain := turn{last.Get("reasoning_content").Str, last.Get("content").Str}, len(last.Get("tool_calls").Array()) == 0
	if blocks := last.Get("content"); blocks.IsArray() {
		for _, block := range blocks.Array() {
			own.reasoning, own.content = own.reasoning+block.Get("thinking").Str, own.content+block.Get("text").Str
			plain = plain && (block.Get("thinking").Exists() || block.Get("text").Exists())
		}
	}
	if !plain {
		return nil, nil, unsupported("it ends with a turn that is more than text")
	}
	return request.without(path), &own, nil
}

const (
	sampleQuestion = `{"role":"user","content":"Go on."}`
	sampleSchema   = `{"type":"json_schema","json_schema":{"schema":{"const":{"sample":"abz"}}}}`
	sampleStart    = `{"sample":"ab`
)

// tryTurn has the server go on from a short turn. That shows whether it sends the turn back first, and after what
// markup, and whether a schema goes on with it. All differ by build, API and template.
func tryTurn(ctx context.Context, d dialect, at cut, request document, reasoned bool) (preamble string, echoes bool, err error) {
	t := turn{content: sampleStart}
	if reasoned {
		t.reasoning = "Yes."
	}
	sample := set(set(d.withTurn(d.sample(request), t), "stream", true), "max_tokens", 1)
	constrained := hasSchema(request)
	if constrained {
		sample = sample.withJSON("response_format", sampleSchema)
	}
	events, err := at.server.Post(ctx, at.endpoint, sample)
	if err != nil {
		return "", false, err
	}
	answer := New(at.endpoint)
	answer.read(events)
	preamble, added, echoes := strings.Cut(answer.choice(0).text(part{kind: content}), sampleStart)
	if !echoes {
		preamble, added = "", preamble
	}
	switch {
	case answer.failed && !echoes:
		return "", false, unsupported("the server fails on an unfinished turn")
	case constrained && !strings.HasPrefix(added, "z"):
		return "", false, unsupported("the server would start its schema again")
	}
	return preamble, echoes, nil
}

func hasSchema(request document) bool {
	isSchema := func(format string) bool { return strings.HasPrefix(request.get(format).Str, "json") }
	return request.has("json_schema") || isSchema("response_format.type") || isSchema("text.format.type")
}
