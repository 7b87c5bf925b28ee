package resume

import (
	"bytes"
	"maps"
	"strings"
)

// A Continuation joins the stream of a new request to a transcript.
type Continuation struct {
	sent      *Transcript
	extension *extension // nil if the answer is generated again
	needsIDs  bool       // the client asked for token ids, so that right text is not enough

	cursors map[int]*cursor
	latest  int
	renamed map[string]string // the new server's ids, and those that the client knows
	joined  bool
}

// A cursor is how far the new stream has come through one choice of the transcript.
type cursor struct {
	*choice
	read   map[part]int
	seen   map[mark]int
	tokens int32
}

func newContinuation(t *Transcript, request document, e *extension) *Continuation {
	c := &Continuation{sent: t, extension: e, needsIDs: request.get("return_tokens").Bool(), cursors: map[int]*cursor{}, renamed: map[string]string{}}
	if e != nil {
		first := c.cursor(0)
		first.tokens = e.steps
		maps.Copy(first.read, e.skipped)
	}
	return c
}

// Joined reports whether the client has got anything new.
func (c *Continuation) Joined() bool { return c.joined }

// Pass takes whole events of the new stream, and returns and records what the client is to get of them. With
// ErrDiverged, that is what came before the difference.
func (c *Continuation) Pass(events []byte) (out []byte, err error) {
	for e := range split(events) {
		before := len(out)
		if out, err = c.pass(out, e); err != nil {
			return out[:before], err
		}
		for passed := range split(out[before:]) {
			c.sent.add(passed.meaning(c.sent.codec))
		}
		if c.sent.size > MaxKept {
			return out, ErrTooLong
		}
	}
	return out, nil
}

func (c *Continuation) pass(out []byte, e event) ([]byte, error) {
	m := e.meaning(c.sent.codec)
	switch {
	case m.progress:
		return out, nil
	case m.failure && !c.joined:
		return out, ErrDiverged // another way may do
	case m.aside || m.failure:
		return e.appendTo(out), nil
	}
	if m.choice != sameChoice {
		c.latest = m.choice
	}
	at := c.cursor(c.latest)
	newMark, err := c.matchMark(at, m)
	if err != nil {
		return out, err
	}
	text, err := at.matchText(c.withoutPreamble(m))
	if err != nil {
		return out, err
	}
	newToken, err := c.matchToken(at, m)
	if err != nil {
		return out, err
	}
	if c.extension != nil && (c.extension.spare || c.extension.finished) && !m.closing {
		text, newToken, newMark = "", false, false
	}
	switch isNew := newMark || newToken || text != ""; {
	case !isNew && (m.mark != "" || m.text != "" || m.token != nil):
		return out, nil
	case isNew && (at.owes() || at.closing && !m.closing):
		return out, ErrDiverged
	}

	c.joined = true
	at.read[m.part(at.seen[opensCall])] += len(text)
	if text != m.text {
		e.data = set(e.data, m.textPath, text)
	}
	if !newMark {
		e.data = e.data.without(m.call.paths...)
	}
	for id, known := range c.renamed {
		e.data = bytes.ReplaceAll(e.data, []byte(id), []byte(known))
	}
	if c.extension == nil {
		return e.appendTo(out), nil
	}
	return c.sent.codec.correct(out, e, m, c)
}

func (c *Continuation) withoutPreamble(m meaning) meaning {
	if c.extension != nil && m.kind == content && m.text != "" {
		m.text, c.extension.preamble = strings.TrimPrefix(m.text, c.extension.preamble), ""
	}
	return m
}

func (c *Continuation) cursor(index int) *cursor {
	if c.cursors[index] == nil {
		c.cursors[index] = &cursor{choice: c.sent.choice(index), read: map[part]int{}, seen: map[mark]int{}}
	}
	return c.cursors[index]
}

// matchMark reports whether the event has a mark that the client lacks, and learns the ids that go with it.
func (c *Continuation) matchMark(at *cursor, m meaning) (isNew bool, err error) {
	c.rename(m.id, c.sent.ids[m.role])
	if m.mark == "" {
		return false, nil
	}
	if m.opening { // servers repeat or omit these when the first token is part of a character
		return at.marks[m.mark] == 0 && !at.hasText() && len(at.calls) == 0, nil
	}
	at.seen[m.mark]++
	if at.seen[m.mark] > at.marks[m.mark] {
		return true, nil
	}
	if m.mark == opensCall {
		known := at.calls[at.seen[opensCall]-1]
		if m.call.tool != known.tool {
			return false, ErrDiverged
		}
		c.rename(m.call.id, known.id)
		c.rename(m.call.item, known.item)
	}
	return false, nil
}

func (c *Continuation) rename(id, known string) {
	if id != "" && known != "" && id != known {
		c.renamed[`"`+id+`"`] = `"` + known + `"` // no generated text has a bare quote
	}
}

// matchText returns what the event's text adds to the client's.
func (at *cursor) matchText(m meaning) (string, error) {
	p := m.part(at.seen[opensCall])
	owed := at.passage(p).text[at.read[p]:]
	common := min(len(owed), len(m.text))
	if string(owed[:common]) != m.text[:common] {
		return "", ErrDiverged
	}
	at.read[p] += common
	if added := m.text[common:]; !blank(added) || !at.owes() {
		return added, nil
	}
	return "", nil // templates differ in the white space between parts
}

// matchToken reports whether the event is for a token that the client has not heard of.
func (c *Continuation) matchToken(at *cursor, m meaning) (isNew bool, err error) {
	if m.token == nil {
		return false, nil
	}
	if at.tokens++; m.token.id != noID {
		at.tokens = m.token.ordinal
		if c.extension != nil {
			at.tokens += c.extension.steps
		}
	}
	sent := at.passage(part{kind: content})
	i, found := sent.find(at.tokens)
	switch {
	case i == len(sent.steps):
		return !at.owes(), nil
	case found && (sent.steps[i].id == m.token.id || sent.steps[i].id == noID):
		return false, nil
	case c.needsIDs || i == 0 && sent.last().end > 0 || i > 0 && sent.steps[i-1].end < sent.last().end:
		return false, ErrDiverged
	}
	return true, nil // the client has the ids of other tokens, but their text was held back as a possible stop string
}

// owes reports whether the client has text or calls that the new stream has yet to reach.
func (at *cursor) owes() bool {
	for p, sent := range at.passages {
		if rest := sent.text[at.read[p]:]; len(rest) > 0 && (p.kind != reasoning || len(bytes.TrimSpace(rest)) > 0) {
			return true
		}
	}
	return at.seen[opensCall] < len(at.calls)
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }
