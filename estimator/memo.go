package estimator

import "sync"

// A memo remembers a pure function. It is safe for concurrent use.
type memo[Question comparable, Answer any] struct {
	mu      sync.Mutex
	answers map[Question]func() Answer
}

func (m *memo[Question, Answer]) ask(q Question, workOut func() Answer) Answer {
	m.mu.Lock()
	answer := m.answers[q]
	if answer == nil {
		if m.answers == nil {
			m.answers = map[Question]func() Answer{}
		}
		answer = sync.OnceValue(workOut)
		m.answers[q] = answer
	}
	m.mu.Unlock()
	return answer()
}
