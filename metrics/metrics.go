// Package metrics exports the supervisor's latest snapshot to Prometheus. A figure that is unknown is left out,
// never given as zero.
package metrics

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"llama-warden/supervisor/control"
	"llama-warden/supervisor/status"
)

// Handler serves the metrics page.
func Handler(board *control.Board) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(newCollector(board))
	// The page is a few kilobytes, and a compressor would hold more memory than the rest of a scrape.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

// A family is one metric name and the way its samples follow from a snapshot.
type family struct {
	name, help string
	kind       prometheus.ValueType
	labels     []string
	samples    func(s *status.Snapshot, emit emitter)
}

type emitter func(value float64, labels ...string)

// A group is families that come from the same snapshots.
type group struct {
	families       []family
	plain, ofModel []*prometheus.Desc
}

const prefix = "llama_warden_"

func newGroup(families []family) (g group) {
	g.families = families
	for _, f := range families {
		g.plain = append(g.plain, prometheus.NewDesc(prefix+f.name, f.help, f.labels, nil))
		g.ofModel = append(g.ofModel, prometheus.NewDesc(prefix+f.name, f.help, append(slices.Clip(f.labels), "model"), nil))
	}
	return g
}

// collect labels the samples with a model, if one is given.
func (g group) collect(out chan<- prometheus.Metric, s *status.Snapshot, model ...string) {
	descs := g.plain
	if len(model) > 0 {
		descs = g.ofModel
	}
	for i, f := range g.families {
		f.samples(s, func(value float64, labels ...string) {
			metric, err := prometheus.NewConstMetric(descs[i], f.kind, value, append(labels, model...)...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(descs[i], err)
			}
			out <- metric
		})
	}
}

type collector struct {
	board                                   *control.Board
	warden, process, server, totals, router group
}

func newCollector(board *control.Board) *collector {
	return &collector{board, newGroup(ofWarden()), newGroup(ofProcess()), newGroup(ofServer()), newGroup(totals()), newGroup(ofRouter())}
}

// Describe describes nothing, because a family's labels depend on whether the server is a router.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s := c.board.Latest()
	for _, g := range []group{c.warden, c.process, c.totals, c.router} {
		g.collect(out, &s)
	}
	if s.Models == nil {
		c.server.collect(out, &s)
	}
	for _, m := range s.Models {
		if m.Server != nil {
			c.process.collect(out, m.Server, m.Name)
			c.server.collect(out, m.Server, m.Name)
		}
		if t := m.Totals; m.Loads > 0 {
			requests := status.Requests{Replayed: t.Replayed, Rejected: t.Rejected, Continued: t.Continued, CutBy: t.Cut}
			c.totals.collect(out, &status.Snapshot{Restarts: t.Restarts, Requests: requests}, m.Name)
		}
	}
}
