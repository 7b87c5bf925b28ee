package explain

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"llama-warden/llama/bytesize"
	"llama-warden/logparse/diagnosis"
)

// WriteText writes the finding for people. Its first line stands alone.
func (f Finding) WriteText(w io.Writer) error {
	var memory, quotes []string
	if f.Cause.Memory() {
		for _, b := range f.Buffers {
			memory = append(memory, fmt.Sprintf("%s: weights %s + KV %s + compute %v", b.Device, b.Model.Figure(), b.KV.Figure(), b.Compute))
		}
		if f.Free > 0 {
			memory = append(memory, fmt.Sprintf("that left at most %v where it ran out", f.Free))
		}
	}
	for _, q := range f.Quotes {
		quotes = append(quotes, fmt.Sprintf("line %d: %s", q.Line, q.Text))
	}
	_, err := io.WriteString(w, f.headline()+"\n"+
		section("Memory by then", memory)+section("What to do", f.Advice)+section("Also", f.Notes)+section("From the log", quotes))
	return err
}

func section(title string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\n  " + title + ":\n    " + strings.Join(lines, "\n    ") + "\n"
}

type jsonFinding struct {
	Cause    diagnosis.Cause `json:"cause"`
	Device   *string         `json:"device"`
	Bytes    *bytesize.Bytes `json:"bytes"`
	Buffer   *string         `json:"buffer"`
	Free     *bytesize.Bytes `json:"free_bytes"`
	Short    *bytesize.Bytes `json:"short_bytes"`
	Certain  bool            `json:"certain"`
	Summary  string          `json:"summary"`
	Buffers  []jsonBuffers   `json:"buffers"`
	Advice   []string        `json:"advice"`
	Notes    []string        `json:"notes"`
	Evidence []Quote         `json:"evidence"`
}

type jsonBuffers struct {
	Device  string         `json:"device"`
	Model   bytesize.Bytes `json:"model_bytes"`
	KV      bytesize.Bytes `json:"kv_bytes"`
	Compute bytesize.Bytes `json:"compute_bytes"`
}

// WriteJSON writes the finding as one object, in which an unknown value is null and a list never is.
func (f Finding) WriteJSON(w io.Writer) error {
	out := jsonFinding{
		Cause: f.Cause, Device: orNull(f.Device), Bytes: orNull(f.Bytes), Buffer: orNull(f.Buffer),
		Free: orNull(f.Free), Short: orNull(f.Short), Certain: f.Certain, Summary: f.headline(),
		Buffers: []jsonBuffers{}, Advice: orEmpty(f.Advice), Notes: orEmpty(f.Notes), Evidence: orEmpty(f.Quotes),
	}
	for _, b := range f.Buffers {
		out.Buffers = append(out.Buffers, jsonBuffers{b.Device, b.Model, b.KV, b.Compute})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(out)
}

func orNull[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
