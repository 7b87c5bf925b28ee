package planner

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"llama-warden/estimator"
	"llama-warden/llama/bytesize"
)

// Policy is what the operator lets the planner do.
type Policy struct {
	Mode          Mode
	Margin        bytesize.Bytes // kept free on each device when the planner chooses
	Spare         bytesize.Bytes // and this much, before a context goes beyond agentContext
	Budget, Leave Share          // of each device: the most for this server, and the least for others
	Allow         []Step         // in the order to take them
	MinContext    int            // 0: half of what was asked
}

// Available is the memory of d that this server may use. What others hold already counts
// towards Leave, so the answer does not depend on who started first.
func (p Policy) Available(d estimator.Device) bytesize.Bytes {
	available := min(d.Free, d.Total-p.Leave.of(d.Total))
	if !p.Budget.IsZero() {
		available = min(available, p.Budget.of(d.Total))
	}
	return max(available, 0)
}

// ActsOnLeaks reports whether counting leaks can change a plan.
func (p Policy) ActsOnLeaks() bool { return p.Mode != Observe && slices.Contains(p.Allow, stepGraphs) }

// Mode says what happens to typed flags that cannot fit.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce" // refuse them
	Fit     Mode = "fit"     // degrade them
	Observe Mode = "observe" // launch them; never change a flag
)

// UnmarshalText reads the name of a mode.
func (m *Mode) UnmarshalText(text []byte) error {
	return oneOf(m, "mode", text, []Mode{Enforce, Fit, Observe})
}

func oneOf[Name ~string](into *Name, kind string, text []byte, choices []Name) error {
	if !slices.Contains(choices, Name(text)) {
		names := make([]string, len(choices))
		for i, choice := range choices {
			names[i] = string(choice)
		}
		return fmt.Errorf("%q is not a %s; choose from %s", text, kind, strings.Join(names, ", "))
	}
	*into = Name(text)
	return nil
}

// Share is a part of a device's memory, such as "12GiB" or "50%". The zero value is unset.
type Share struct {
	size    bytesize.Bytes
	percent float64
}

// UnmarshalText reads a size or a percentage. Empty text is unset.
func (s *Share) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*s = Share{}
		return nil
	}
	if number, ok := strings.CutSuffix(string(text), "%"); ok {
		if percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && percent >= 0 && percent <= 100 {
			*s = Share{percent: percent}
			return nil
		}
	} else if size, err := bytesize.Parse(string(text)); err == nil && (size == 0 || size >= bytesize.MiB) {
		// Less than a MiB is a forgotten unit.
		*s = Share{size: size}
		return nil
	}
	return fmt.Errorf("%q is not a size such as 12GiB or a percentage such as 50%%", text)
}

// IsZero reports whether the share is unset.
func (s Share) IsZero() bool { return s == Share{} }

// String is the share for people.
func (s Share) String() string {
	switch {
	case s.IsZero():
		return "none"
	case s.percent > 0:
		return fmt.Sprintf("%g%%", s.percent)
	}
	return s.size.String()
}

func (s Share) of(total bytesize.Bytes) bytesize.Bytes {
	return s.size + bytesize.Bytes(float64(total)*s.percent/100)
}
