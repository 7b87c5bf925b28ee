package status

import (
	"fmt"
	"time"
)

// Lesson is one thing that the warden has learned about a launch.
type Lesson struct {
	What    string    `json:"what"`
	Reason  string    `json:"reason"`
	At      time.Time `json:"learned_at,omitzero"`
	RetryAt time.Time `json:"retry_at,omitzero"`
	// InForce is false once it is being tried without.
	InForce bool `json:"in_force"`
}

// Line words the lesson with its reason and age.
func (l Lesson) Line(now time.Time) string {
	line := l.What + ": " + l.Reason
	if !l.At.IsZero() {
		line += fmt.Sprintf(", %s ago", Roughly(now.Sub(l.At)))
	}
	switch {
	case !l.InForce:
		line += "; not in force, to see whether it is still needed"
	case !l.RetryAt.IsZero():
		line += "; tried without in " + Roughly(l.RetryAt.Sub(now))
	}
	return line
}
