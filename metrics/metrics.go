// Package metrics exports the supervisor's latest snapshot to Prometheus. A figure that is unknown is left out,
// never given as zero.
package metrics

import (
	"net/http"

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

type collector struct {
	board    *control.Board
	families []family
	descs    []*prometheus.Desc
}

func newCollector(board *control.Board) *collector {
	c := &collector{board: board, families: families()}
	for _, f := range c.families {
		c.descs = append(c.descs, prometheus.NewDesc("llama_warden_"+f.name, f.help, f.labels, nil))
	}
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	snapshot := c.board.Latest()
	for i, f := range c.families {
		f.samples(&snapshot, func(value float64, labels ...string) {
			metric, err := prometheus.NewConstMetric(c.descs[i], f.kind, value, labels...)
			if err != nil {
				metric = prometheus.NewInvalidMetric(c.descs[i], err)
			}
			out <- metric
		})
	}
}
