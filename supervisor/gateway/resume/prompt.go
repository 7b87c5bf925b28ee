package resume

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"llama-warden/internal/llamaapi"
)

// This file extends a completion: the tokens that were sent are added to the prompt.

func (c completion) extend(ctx context.Context, at cut) (extension, error) {
	if at.request.get("n_indent").Int() > 0 || at.request.get("grammar_lazy").Bool() {
		return extension{}, unsupported("it depends on state that a prompt does not restore")
	}
	sent := at.sent.passage(part{kind: content})
	runs := runsOf(sent)
	if err := fillIn(ctx, at.server, runs); err != nil {
		return extension{}, err
	}
	runs, err := withoutStop(ctx, at.server, runs)
	if err != nil {
		return extension{}, err
	}
	if len(runs) == 0 {
		return extension{}, unsupported("it has no text yet")
	}
	last := runs[len(runs)-1].last
	e := extension{endpoint: at.endpoint, request: at.request, skipped: map[part]int{{kind: content}: int(last.end)}, steps: last.tokens}
	var ids []int
	for _, r := range runs {
		ids, e.generated = append(ids, r.ids...), e.generated+r.tokens
	}
	e.prompt = len(ids)
	if e.suffix, err = at.server.Detokenize(ctx, ids); err != nil {
		return e, err
	}
	if c.infill {
		if err := e.spellOutInfill(ctx, at.server); err != nil {
			return e, err
		}
	}
	text := string(sent.text[:last.end])
	e.request = withLongerPrompt(e.request, ids, text)
	if e.request.get("grammar").Str != "" || e.request.has("json_schema") {
		e.request, err = withAdvancedGrammar(ctx, at.server, e.request, text)
	}
	return e, err
}

// A run is the tokens from one event with text to the next. Tokens after the last are left out: their text was held
// back as a possible stop string, which the next server must see whole.
type run struct {
	text   string
	ids    []int // nil if some are unknown
	tokens int
	last   step
}

func runsOf(p *passage) (runs []run) {
	var from step
	var ids []int
	for _, s := range p.steps {
		if s.id != noID {
			ids = append(ids, int(s.id))
		}
		if s.end == from.end {
			continue
		}
		r := run{text: string(p.text[from.end:s.end]), tokens: s.count() - from.count(), last: s}
		if len(ids) == r.tokens { // a token that ends inside a character gets no event
			r.ids = ids
		}
		runs, from, ids = append(runs, r), s, nil
	}
	return runs
}

// fillIn gets the ids that the stream did not give from their text.
func fillIn(ctx context.Context, server *llamaapi.Client, runs []run) error {
	var texts []string
	for _, r := range runs {
		if r.ids == nil {
			texts = append(texts, r.text)
		}
	}
	found, err := tokenizeMidText(ctx, server, texts)
	if err != nil {
		return err
	}
	for i := range runs {
		if r := &runs[i]; r.ids == nil {
			if r.ids = found[r.text]; r.last.id == noID && !isASCII(r.text) {
				r.tokens = max(r.tokens, len(r.ids))
			}
		}
	}
	return nil
}

// withoutStop drops a last run whose tokens hold more than was sent, which is a stop string.
func withoutStop(ctx context.Context, server *llamaapi.Client, runs []run) ([]run, error) {
	if len(runs) == 0 {
		return nil, nil
	}
	last := runs[len(runs)-1]
	whole, err := server.Detokenize(ctx, last.ids)
	if whole != last.text && strings.HasPrefix(whole, last.text) {
		runs = runs[:len(runs)-1]
	}
	return runs, err
}

// isList reports whether a prompt is several prompts, and not one made of texts and ids.
func isList(prompt gjson.Result) bool {
	return prompt.IsArray() && !slices.ContainsFunc(prompt.Array(), func(r gjson.Result) bool { return r.Type == gjson.Number })
}

func withLongerPrompt(request document, ids []int, text string) document {
	prompt := request.get("prompt")
	if isList(prompt) {
		prompt = prompt.Get("0")
	}
	if prompt.IsObject() { // it has media, and takes no ids
		return request.withJSON("prompt", string(set(document(prompt.Raw), "prompt_string", prompt.Get("prompt_string").Str+text)))
	}
	start := prompt.Raw
	if prompt.IsArray() {
		start = start[1 : len(start)-1]
	}
	list, _ := json.Marshal(ids) // numbers always encode
	return request.withJSON("prompt", "["+start+","+string(list[1:]))
}

// spellOutInfill turns the request into one for /completion, since /infill can add nothing after its middle token.
func (e *extension) spellOutInfill(ctx context.Context, server *llamaapi.Client) error {
	question := set(set(e.request, "stream", false), "n_predict", 1).withJSON("response_fields", `["prompt","tokens_evaluated"]`)
	answer, err := server.Post(ctx, e.endpoint, question)
	if err != nil {
		return err
	}
	ids, err := tokenizeExactly(ctx, server, document(answer).get("prompt").Str)
	e.prompt += len(ids) - int(document(answer).get("tokens_evaluated").Int())
	e.endpoint, e.request = "/completion", set(e.request.without("input_prefix", "input_suffix", "input_extra"), "prompt", ids)
	return err
}

// withAdvancedGrammar has the grammar take the text that was sent before it constrains the rest. Builds that cannot
// do so would start it again, so the server is tried on a grammar with one sentence.
func withAdvancedGrammar(ctx context.Context, server *llamaapi.Client, request document, text string) (document, error) {
	advance := func(d document, text string) document {
		return set(set(d, "grammar_type", "tool_calls"), "generation_prompt", text)
	}
	if request.has("generation_prompt") {
		return nil, unsupported("it has a generation prompt of its own")
	}
	if _, err := tokenizeExactly(ctx, server, text); err != nil {
		return nil, err
	}
	answer, err := server.Post(ctx, "/completion", advance(document(`{"prompt":"ab","grammar":"root ::= \"abz\"","n_predict":1}`), "ab"))
	if err == nil && document(answer).get("content").Str != "z" {
		err = unsupported("the server would start its grammar again")
	}
	return advance(request, text), err
}
