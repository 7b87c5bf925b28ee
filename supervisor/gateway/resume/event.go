package resume

import (
	"bytes"
	"iter"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

const (
	eventEnd  = "\n\n"
	dataField = "data: "
	doneEvent = dataField + "[DONE]" + eventEnd
)

// An event is one of a stream's, as llama-server writes them: its JSON is on one line, which comes last.
type event struct {
	head []byte // up to the JSON
	data document
}

func split(events []byte) iter.Seq[event] {
	return func(yield func(event) bool) {
		for raw := range bytes.SplitSeq(events, []byte(eventEnd)) {
			at := bytes.IndexByte(raw, '{')
			if at < 0 {
				at = len(raw)
			}
			if len(raw) > 0 && !yield(event{raw[:at], raw[at:]}) {
				return
			}
		}
	}
}

func (e event) appendTo(events []byte) []byte {
	return append(append(append(events, e.head...), e.data...), eventEnd...)
}

func (e event) meaning(c codec) meaning {
	switch {
	case len(e.data) == 0 || bytes.HasPrefix(e.head, []byte(":")):
		return meaning{aside: true}
	case bytes.Contains(e.head, []byte("error")) || bytes.HasPrefix(e.data, []byte(`{"error":`)):
		return meaning{failure: true}
	case bytes.Contains(e.data, []byte(`"prompt_progress":{`)): // quotes in generated text are escaped
		return meaning{aside: true, progress: true}
	}
	return c.read(e.data)
}

// A meaning is what an event does to the answer, whatever the API.
type meaning struct {
	aside    bool // it does nothing: a ping, [DONE], or...
	progress bool // ...a report on reading the prompt
	failure  bool

	choice int // or sameChoice
	mark   mark
	call   call // that it opens
	role   role
	id     string

	kind     kind
	text     string
	textPath string
	token    *token // on the routes that send an event for each

	opening bool // it belongs before all text
	closing bool // no text can follow in its choice
	last    bool // of its choice
}

const sameChoice = -1

// A mark names an event that gives the answer its shape, and so must not come again when the answer is taken up.
type mark string

const opensCall mark = "call"

// A role is what an id stands for.
type role int

const (
	answerID role = iota
	reasoningID
	contentID
)

// A call is the head of a tool call.
type call struct {
	tool, id, item string
	// paths hold the head, in an event that also has arguments.
	paths []string
}

type token struct {
	id      int32 // or noID
	ordinal int32 // from 1; known with the id
}

const noID = -1

type kind int

const (
	content kind = iota
	reasoning
	arguments
)

// A part is a run of text in a choice.
type part struct {
	kind kind
	call int // from 1, for arguments
}

// part places the text, in a choice that has opened that many calls.
func (m meaning) part(calls int) part {
	if m.kind == arguments {
		return part{arguments, calls}
	}
	return part{kind: m.kind}
}

// A document is a JSON object that is edited in place of being decoded, so that what is not known here stays.
// Edits return a copy. They can fail only for a malformed path, and every path is a constant.
type document []byte

func (d document) get(path string) gjson.Result { return gjson.GetBytes(d, path) }

// has is false for a null, which llama-server takes for an absent value.
func (d document) has(path string) bool { return d.get(path).Type != gjson.Null }

func set[Value string | int | float64 | bool | []int](d document, path string, value Value) document {
	edited, _ := sjson.SetBytes(d, path, value)
	return edited
}

// update sets only what is there.
func update[Value string | int | float64 | bool](d document, path string, value Value) document {
	if !d.has(path) {
		return d
	}
	return set(d, path, value)
}

func (d document) withJSON(path, value string) document {
	edited, _ := sjson.SetRawBytes(d, path, []byte(value))
	return edited
}

func (d document) without(paths ...string) document {
	for _, path := range paths {
		d, _ = sjson.DeleteBytes(d, path)
	}
	return d
}

// withFieldsOf copies those of the named fields that from has.
func (d document) withFieldsOf(from document, fields ...string) document {
	for _, field := range fields {
		if value := from.get(field); value.Exists() {
			d = d.withJSON(field, value.Raw)
		}
	}
	return d
}
