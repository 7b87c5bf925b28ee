package resume

import (
	"context"
	"strconv"
	"strings"
)

// responses is the codec of /v1/responses.
type responses struct{}

const (
	itemAdded = "response.output_item.added"
	itemDone  = "response.output_item.done"
)

var responsesUsage = usageFields{
	"response.usage.input_tokens", "response.usage.input_tokens_details.cached_tokens", "response.usage.output_tokens", "response.usage.total_tokens",
}

func (responses) read(d document) meaning {
	name := d.get("type").Str
	m := meaning{textPath: "delta", text: d.get("delta").Str, role: contentID, id: d.get("item_id").Str}
	switch item := d.get("item.type").Str; {
	case name == "response.output_text.delta":
	case name == "response.reasoning_text.delta":
		m.kind, m.role = reasoning, reasoningID
	case name == "response.function_call_arguments.delta":
		m.kind, m.id = arguments, ""
	case item == "function_call" && name == itemAdded:
		m.mark, m.call = opensCall, call{tool: d.get("item.name").Str, id: d.get("item.call_id").Str, item: d.get("item.id").Str}
	case item == "reasoning":
		m.mark, m.role, m.id = mark(name+item), reasoningID, d.get("item.id").Str
	case item == "message":
		m.mark, m.id = mark(name+item), d.get("item.id").Str
	case strings.Contains(name, "output_text") || strings.Contains(name, "content_part"):
		m.mark = mark(name)
	default:
		m.mark, m.role, m.id = mark(name), answerID, d.get("response.id").Str
		m.opening = d.get("response.status").Str == "in_progress"
	}
	m.last = d.has("response.usage")
	m.closing = m.last || strings.HasSuffix(name, ".done")
	return m
}

func (responses) terms(request document) terms { return usualTerms(request, "") }

func (r responses) extend(ctx context.Context, at cut) (extension, error) {
	return extendTurn(ctx, r, at)
}

// correct also gives the closing events the whole text. Older builds leave out what was in the prompt.
func (responses) correct(out []byte, e event, m meaning, c *Continuation) ([]byte, error) {
	d, sent := c.extension.correctTimings(c.extension.correctUsage(e.data, responsesUsage), ""), c.cursor(0)
	if m.closing {
		text := sent.text(part{kind: content})
		items := []string{"item."}
		for i := range d.get("response.output").Array() {
			items = append(items, "response.output."+strconv.Itoa(i)+".")
		}
		for _, item := range items {
			switch d.get(item + "type").Str {
			case "message":
				d = update(d, item+"content.0.text", text)
			case "reasoning":
				d = update(d, item+"content.0.text", sent.text(part{kind: reasoning}))
			}
		}
		if m.role == contentID {
			d = update(update(d, "text", text), "part.text", text)
		}
	}
	for _, item := range []mark{"message", "reasoning"} {
		if m.last && sent.marks[itemAdded+item] > sent.marks[itemDone+item] {
			return out, ErrDiverged
		}
	}
	e.data = d
	return e.appendTo(out), nil
}

func (responses) sample(request document) document {
	return document(`{"input":[`+sampleQuestion+`]}`).withFieldsOf(request, templateFields...).withFieldsOf(request, "reasoning")
}

func (responses) templateSettings(request document) document {
	settings := chat{}.templateSettings(request)
	if effort := request.get("reasoning.effort"); effort.Exists() {
		return settings.withJSON("reasoning_effort", effort.Raw)
	}
	return settings
}

func (responses) cutTurn(request document) (document, *turn, error) {
	input := request.get("input")
	if !input.IsArray() {
		return request.withJSON("input", `[{"role":"user","content":`+input.Raw+`}]`), nil, nil
	}
	items := input.Array()
	if len(items) == 0 {
		return request, nil, nil
	}
	last := items[len(items)-1]
	if kind := last.Get("type").Str; last.Get("role").Str == "assistant" || kind == "reasoning" || kind == "function_call" {
		return nil, nil, unsupported("its input ends with an item of the assistant's")
	}
	return request, nil, nil
}

func (responses) withTurn(request document, t turn) document {
	if t.reasoning != "" {
		item := document(`{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text"}]}`)
		request = request.withJSON("input.-1", string(set(item, "content.0.text", t.reasoning)))
	}
	if t.content != "" {
		item := document(`{"type":"message","role":"assistant","content":[{"type":"output_text"}]}`)
		request = request.withJSON("input.-1", string(set(item, "content.0.text", t.content)))
	}
	return request
}
