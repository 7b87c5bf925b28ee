package resume

import "strings"

// completion is the codec of /completion, /infill and /v1/completions, which send an event for each token.
type completion struct{ infill, openAI bool }

func (c completion) read(d document) meaning {
	m, native, ended := meaning{choice: int(d.get("index").Int()), textPath: "content"}, "", d.get("stop").Raw != "false"
	if c.openAI {
		m = meaning{choice: int(d.get("choices.0.index").Int()), textPath: "choices.0.text", id: d.get("id").Str}
		native, ended = verbose, d.has("choices.0.finish_reason")
	}
	m.text = d.get(m.textPath).Str
	if ended {
		m.mark, m.closing, m.last = "end", true, true
		return m
	}
	m.token = &token{id: noID}
	if id := d.get(native + "tokens.0"); id.Exists() {
		m.token = &token{id: int32(id.Int()), ordinal: int32(d.get(native + "tokens_predicted").Int())}
	}
	return m
}

func (c completion) terms(request document) terms {
	t := usualTerms(request, "")
	if c.openAI {
		t.farewell = doneEvent
	}
	if prompt := request.get("prompt"); !c.infill && isList(prompt) {
		t.choices *= len(prompt.Array())
	}
	return t
}

func (c completion) correct(out []byte, e event, m meaning, joined *Continuation) ([]byte, error) {
	native := ""
	if c.openAI {
		native, e.data = verbose, joined.extension.correctOpenAI(e.data)
	} else {
		e.data = joined.extension.correctNative(e.data, "")
	}
	if m.last {
		e.data = update(e.data, native+"has_new_line", strings.Contains(joined.cursor(0).text(part{kind: content}), "\n"))
		if path := native + "generation_settings.generation_prompt"; e.data.has(path) {
			e.data = set(e.data, path, strings.TrimSuffix(e.data.get(path).Str, joined.extension.suffix))
		}
	}
	return e.appendTo(out), nil
}
