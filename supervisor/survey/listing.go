package survey

import (
	"context"
	"strings"
	"time"

	"llama-warden/estimator"
	"llama-warden/internal/llamabin"
	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/logparse"
)

// listTimeout allows for a driver context on each of many cold cards.
const listTimeout = time.Minute

// listing is what a server said for --list-devices.
type listing struct {
	complete bool // it ran to its end; old builds abort on a full card
	usesCUDA bool // it showed that it has the CUDA back end, working or not
	trouble  string
	devices  []listed
}

// listed is one device in a listing, and its card. Its Free is net of the context that the listing itself made.
type listed struct {
	logparse.ListedDevice

	UUID     string // of the card that it was matched to
	Context  bytesize.Bytes
	Measured bool
}

func listDevices(ctx context.Context, l llama.Launch) listing {
	if l.Build.Path == "" || l.Build.Opaque() || !l.Build.Accepts("--list-devices") {
		return listing{}
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	spec := l.Spec
	spec.UnifiedMemory = false // with it, CUDA devices report the host's memory
	answer, err := llamabin.Ask(ctx, l.Build.Path, l.With(spec).Env, "--list-devices")
	result := parseListing(answer)
	if err != nil {
		result.complete = false
		if result.trouble == "" {
			result.trouble = err.Error()
		}
	}
	return result
}

func parseListing(answer llamabin.Answer) listing {
	said := logparse.ParseListing(answer.Stdout, answer.Stderr)
	result := listing{complete: said.Complete, usesCUDA: said.UsesCUDA, trouble: said.Trouble}
	for _, device := range said.Devices {
		if d := (listed{ListedDevice: device}); d.Total > 0 || d.backend() != estimator.Other { // BLAS is listed too
			result.devices = append(result.devices, d)
		}
	}
	return result
}

func (d listed) backend() estimator.Backend {
	switch family := estimator.Backend(strings.TrimRight(d.Name, "0123456789")); family {
	case estimator.CUDA, estimator.ROCm, estimator.Vulkan, estimator.SYCL, estimator.Metal:
		return family
	case "MTL":
		return estimator.Metal
	default:
		return estimator.Other
	}
}
