package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"llama-warden/estimator/planner"
	"llama-warden/supervisor/fleet"
	"llama-warden/supervisor/status"
)

// Model is the decision for one of a router's models.
type Model struct {
	Name string
	Decision
	Err   error // in place of a decision
	Claim fleet.Memory
}

func (m Model) loads() bool { return m.Err == nil && m.Verdict != planner.Refused }

func (m Model) verdict() string {
	if m.Err != nil {
		return "error"
	}
	return string(m.Verdict)
}

// Models is the decisions for a router.
type Models struct {
	Each []Model
	Room fleet.Room
	Max  int // loaded at once, if positive
}

func (all Models) together(claims ...fleet.Memory) bool {
	return (all.Max <= 0 || len(claims) <= all.Max) && all.Room.Holds(claims...)
}

// companions names the models that can each be loaded beside m.
func (all Models) companions(m Model) []string {
	names := []string{}
	for _, other := range all.Each {
		if other.Name != m.Name && m.loads() && other.loads() && all.together(m.Claim, other.Claim) {
			names = append(names, other.Name)
		}
	}
	return names
}

func (all Models) loadable() (claims []fleet.Memory) {
	for _, m := range all.Each {
		if m.loads() {
			claims = append(claims, m.Claim)
		}
	}
	return claims
}

// Table writes a line for each model, and then each one's plan.
func (all Models) Table(w io.Writer) error {
	var page bytes.Buffer
	claims := all.loadable()
	fmt.Fprintf(&page, "%d of %d models can load", len(claims), len(all.Each))
	if len(claims) > 1 && all.together(claims...) {
		page.WriteString(", all at once")
	}
	table := tabwriter.NewWriter(&page, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\n\n  model\tverdict\tcontext\tcan be loaded beside\n")
	for _, m := range all.Each {
		names, context := all.companions(m), "-"
		for i, name := range names {
			names[i] = status.Printable(name)
		}
		if len(names) > 2 && len(names) == len(claims)-1 {
			names = []string{"any other"}
		}
		if m.loads() && m.Footprint.SlotContext > 0 {
			context = count(m.Footprint.SlotContext)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", status.Printable(m.Name), m.verdict(), context, cmp.Or(strings.Join(names, ", "), "-"))
	}
	_ = table.Flush() // a buffer cannot fail
	for _, m := range all.Each {
		if fmt.Fprintf(&page, "\n[%s] ", status.Printable(m.Name)); m.Err != nil {
			fmt.Fprintln(&page, m.Err)
		} else {
			_ = Table(&page, m.Decision)
		}
	}
	_, err := page.WriteTo(w)
	return err
}

type jsonModel struct {
	Name    string          `json:"name"`
	Verdict string          `json:"verdict"`
	Error   string          `json:"error,omitempty"`
	Beside  []string        `json:"can_load_beside"`
	Plan    json.RawMessage `json:"plan"`
}

// JSON writes the same for programs. Each plan is that of a single model.
func (all Models) JSON(w io.Writer) error {
	out := struct {
		AllAtOnce bool        `json:"all_at_once"`
		Models    []jsonModel `json:"models"`
	}{all.together(all.loadable()...), []jsonModel{}}
	for _, m := range all.Each {
		entry := jsonModel{Name: m.Name, Verdict: m.verdict(), Beside: all.companions(m)}
		var plan bytes.Buffer
		if m.Err != nil {
			entry.Error = m.Err.Error()
		} else if err := JSON(&plan, m.Decision); err != nil {
			return err
		}
		entry.Plan = plan.Bytes()
		out.Models = append(out.Models, entry)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(out)
}
