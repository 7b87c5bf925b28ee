package logparse

// maxSlots is llama.cpp's own limit.
const maxSlots = 256

type slot struct {
	deepest  int // the most tokens that it has held or is about to
	finished int // the most that it held at the end of a task
	pending  int // tokens of the prompt in hand
}

func (s *Summary) addWork(e *Event) {
	s.progress++
	if e.Kind == Advanced || e.Slot >= maxSlots {
		return
	}
	if missing := e.Slot + 1 - len(s.slots); missing > 0 {
		s.slots = append(s.slots, make([]slot, missing)...)
	}
	switch at := &s.slots[e.Slot]; {
	case e.Kind == TaskEnded:
		*at = slot{deepest: max(at.deepest, e.Tokens), finished: max(at.finished, e.Tokens)}
	case e.Tokens <= e.Limit: // a longer prompt is rejected
		at.deepest, at.pending = max(at.deepest, e.Tokens), e.Tokens
	}
}

// Depth bounds the cells of the KV cache that have ever been in use: the deepest slot, or the sum of
// the slots if they share one cache. Tokens being generated count once their task ends. The depth is
// not known at a verbosity that hides prompt lengths, which is the one that hides buffers.
func (s *Summary) Depth(unified bool) (cells int, known bool) {
	for _, at := range s.slots {
		if unified {
			cells += at.deepest
		} else {
			cells = max(cells, at.deepest)
		}
	}
	return cells, s.load.weights
}

// LongestPending returns the length of the longest prompt whose task has begun and not ended.
func (s *Summary) LongestPending() (tokens int) {
	for _, at := range s.slots {
		tokens = max(tokens, at.pending)
	}
	return tokens
}

// Deepening reports whether a prompt in hand is longer than any that has been served, which is when
// the scratch pool grows.
func (s *Summary) Deepening() bool {
	served := 0
	for _, at := range s.slots {
		served = max(served, at.finished)
	}
	return s.LongestPending() > served
}

// Progress counts the lines that show decoding move on. Request logs are not among them.
func (s *Summary) Progress() uint64 { return s.progress }
