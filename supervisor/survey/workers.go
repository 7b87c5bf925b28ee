package survey

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"llama-warden/estimator"
	"llama-warden/internal/gpu"
	"llama-warden/internal/rpc"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
)

// workerTimeout allows for a worker that makes its driver context when first asked.
const workerTimeout = 3 * time.Second

type worker struct {
	endpoint string
	rpc.Worker
}

func queryWorkers(ctx context.Context, endpoints []string) ([]worker, error) {
	var workers []worker
	for _, endpoint := range endpoints {
		if !slices.ContainsFunc(workers, func(w worker) bool { return w.endpoint == endpoint }) {
			workers = append(workers, worker{endpoint: endpoint})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, workerTimeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for i := range workers {
		group.Go(func() (err error) {
			workers[i].Worker, err = rpc.Query(ctx, workers[i].endpoint)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return workers, nil
}

func remoteDevices(workers []worker, build llama.Build, local []estimator.Device, sample gpu.Sample) []estimator.Device {
	var devices []estimator.Device
	for _, w := range workers {
		for _, memory := range w.Devices {
			d := estimator.Device{
				Name: fmt.Sprint("RPC", len(devices)), Description: w.endpoint, Backend: estimator.RPC,
				Total: memory.Total, Free: memory.Free, Certain: memory.Total > 0,
				ContextMeasured: true, // the worker has paid for it already
			}
			if !build.Has(llama.RPCMultiDevice) {
				d.Name = "RPC[" + w.endpoint + "]"
			}
			if w.Local {
				d.Duplicates = sameDevice(memory, local, sample)
			}
			devices = append(devices, d)
		}
	}
	return devices
}

// sameDevice names the local device that a worker on this machine really
// serves, if any. A worker tells only its memory, so that is what is compared.
// A card hidden from the server competes too: giving a worker one is sound.
func sameDevice(memory rpc.Memory, local []estimator.Device, sample gpu.Sample) string {
	candidates := slices.Clone(local)
	for _, card := range sample.Cards {
		if !slices.ContainsFunc(local, func(d estimator.Device) bool { return d.UUID == card.UUID }) {
			candidates = slices.Insert(candidates, 0, estimator.Device{Total: card.Total - card.Reserved, Free: card.Free})
		}
	}
	name, nearest := "", 512*bytesize.MiB // the two readings are moments apart, and one may include a context
	for _, d := range candidates {
		if gap := distance(d.Free, memory.Free); distance(d.Total, memory.Total) <= jitter && gap < nearest {
			name, nearest = d.Name, gap
		}
	}
	return name
}
