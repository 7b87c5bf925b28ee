package report

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/status"
)

// download says what is still to be fetched, and what else the repository has.
func download(d Decision) string {
	var page strings.Builder
	if size := d.Files.Download(); size > 0 {
		fmt.Fprintf(&page, "  %-10s %s; this plan is from the headers alone\n", "download", size)
	}
	if len(d.Quants) < 2 {
		return page.String()
	}
	table := tabwriter.NewWriter(&page, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\n  -hff FILE\tMiB\tverdict\tcontext\tlayers on the GPU\n")
	for _, q := range quantsOf(d) {
		context, layers := "-", "-"
		if q.Context > 0 {
			context, layers = count(q.Context), fmt.Sprintf("%d of %d", q.GPULayers, q.Layers)
		}
		if q.ExpertsMoved {
			layers += ", experts on the CPU"
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\t%s\n", status.Printable(q.File), q.Size.Figure(), q.Verdict, context, layers)
	}
	_ = table.Flush() // a builder cannot fail
	return page.String()
}

type quant struct {
	File         string         `json:"file"`
	Size         bytesize.Bytes `json:"size_bytes,omitempty"`
	Verdict      string         `json:"verdict"`
	Context      int            `json:"slot_tokens,omitempty"`
	GPULayers    int            `json:"gpu_layers,omitempty"`
	Layers       int            `json:"layers,omitempty"`
	ExpertsMoved bool           `json:"experts_on_cpu,omitempty"`
}

func quantsOf(d Decision) (quants []quant) {
	for _, m := range d.Quants {
		q := quant{File: m.Name, Verdict: m.verdict()}
		if m.Files.Model != nil {
			q.Size = m.Files.Model.Size
		}
		if f := m.Footprint; m.loads() {
			q.Context, q.GPULayers, q.Layers, q.ExpertsMoved = f.SlotContext, f.GPULayers, f.Layers, len(m.Launch.Spec.CPUExperts) > 0
		}
		quants = append(quants, q)
	}
	return quants
}
