package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"llama-warden/supervisor/status"
)

// ofRouter has a series for every model that the router lists.
func ofRouter() []family {
	return []family{
		{
			"model_state", "1 for the state that the model is in, 0 for the others.", gauge,
			[]string{"model", "state"},
			func(s *snapshot, emit emitter) {
				for _, m := range s.Models {
					for _, state := range status.ModelStates() {
						emit(bit(m.State == state), m.Name, string(state))
					}
				}
			},
		},
		perModel(counter, "model_loads_total", "Times that the model was admitted and loaded.", func(m status.Model) uint64 { return m.Loads }),
		perModel(gauge, "model_requests_waiting", "Requests that wait for the model to be loaded.", func(m status.Model) int { return m.Waiting }),
		perModel(gauge, "model_waited_seconds", "How long the oldest of them has waited.", func(m status.Model) float64 { return m.Waited }),
	}
}

func perModel[N number](kind prometheus.ValueType, name, help string, value func(status.Model) N) family {
	return family{name, help, kind, []string{"model"}, func(s *snapshot, emit emitter) {
		for _, m := range s.Models {
			emit(float64(value(m)), m.Name)
		}
	}}
}
