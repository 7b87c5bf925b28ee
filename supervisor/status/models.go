package status

import (
	"bytes"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"text/tabwriter"

	"llama-warden/logparse/diagnosis"
)

// ModelState is where one of a router's models is.
type ModelState string

// The states of a model.
const (
	ModelUnloaded ModelState = "unloaded"
	ModelQueued   ModelState = "queued" // for others to make room
	ModelLoading  ModelState = "loading"
	ModelLoaded   ModelState = "loaded"
	ModelSleeping ModelState = "sleeping"
	ModelDraining ModelState = "draining" // to make room
	ModelFailed   ModelState = "failed"   // its last load did; the next request tries again
)

// ModelStates lists every state.
func ModelStates() []ModelState {
	return []ModelState{ModelUnloaded, ModelQueued, ModelLoading, ModelLoaded, ModelSleeping, ModelDraining, ModelFailed}
}

// Model is one of a router's models.
type Model struct {
	Name    string     `json:"name"`
	State   ModelState `json:"state"`
	Failure string     `json:"failure,omitempty"`

	// Waiting counts the requests that wait for it to be loaded, and Waited is the longest of their waits.
	Waiting int     `json:"waiting"`
	Waited  float64 `json:"waited_seconds"`

	Loads  uint64 `json:"loads"`
	Totals Totals `json:"totals"` // over all loads
	// Server is nil while nothing runs for it.
	Server *Snapshot `json:"server,omitempty"`
}

// Totals are the counts that outlast a load.
type Totals struct {
	Restarts  map[diagnosis.Cause]uint64 `json:"restarts,omitempty"`
	Replayed  uint64                     `json:"replayed"`
	Rejected  uint64                     `json:"rejected"`
	Continued map[Method]uint64          `json:"streams_continued,omitempty"`
	Cut       map[CutReason]uint64       `json:"streams_cut_by_reason,omitempty"`
}

// Plus adds those of a snapshot.
func (t Totals) Plus(s Snapshot) Totals {
	r := s.Requests
	return Totals{sum(t.Restarts, s.Restarts), t.Replayed + r.Replayed, t.Rejected + r.Rejected, sum(t.Continued, r.Continued), sum(t.Cut, r.CutBy)}
}

func sum[Label comparable](a, b map[Label]uint64) map[Label]uint64 {
	total := map[Label]uint64{}
	maps.Copy(total, a)
	for label, n := range b {
		total[label] += n
	}
	return total
}

// WithModels returns a router's snapshot with its models.
func (s Snapshot) WithModels(models []Model) Snapshot {
	s.Models = append([]Model{}, models...)
	count, degraded := map[ModelState]int{}, 0
	for _, m := range models {
		if count[m.State]++; m.Server != nil && m.Server.Degraded {
			degraded++
		}
	}
	if s.State != Serving {
		return s
	}
	line := fmt.Sprintf("%d of %d models loaded", count[ModelLoaded]+count[ModelSleeping]+count[ModelDraining], len(models))
	if degraded > 0 {
		line += fmt.Sprintf(", %d degraded", degraded)
	}
	if count[ModelFailed] > 0 {
		line += fmt.Sprintf(", %d failed", count[ModelFailed])
	}
	s.Line, s.Degraded = strings.Replace(s.Line, AsAsked, "serving: "+line, 1), degraded+count[ModelFailed] > 0
	return s
}

// AsAsked is the line of a server that has given nothing up.
const AsAsked = "serving as asked"

// Printable quotes a user's text if it could be taken for anything else on a terminal or in a log.
func Printable(text string) string {
	if quoted := strconv.Quote(text); quoted != `"`+text+`"` {
		return quoted
	}
	return text
}

func (s Snapshot) writeModels(page *bytes.Buffer) {
	fmt.Fprintln(page)
	table := tabwriter.NewWriter(page, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  model\tstate\tloads\tqueue")
	for _, m := range s.Models {
		queue := "-"
		if m.Waiting > 0 {
			queue = fmt.Sprintf("%d, for up to %s", m.Waiting, Roughly(seconds(m.Waited)))
		}
		fmt.Fprintf(table, "  %s\t%s\t%d\t%s\n", Printable(m.Name), m.State, m.Loads, queue)
	}
	_ = table.Flush() // a buffer cannot fail
	for _, m := range s.Models {
		switch {
		case m.Server != nil:
			fmt.Fprintf(page, "\n%s: %s\n\n", Printable(m.Name), m.Server.Line)
			m.Server.writeServer(page)
		case m.Failure != "":
			fmt.Fprintf(page, "\n%s: %s\n", Printable(m.Name), m.Failure)
		}
	}
}
