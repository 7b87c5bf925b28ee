package survey

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"llama-warden/estimator"
	"llama-warden/internal/bytesize"
	"llama-warden/internal/llama"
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

// listed is one device in a listing. All but Free can be remembered.
type listed struct {
	Name, Description string
	Total             bytesize.Bytes
	Free              bytesize.Bytes `json:"-"` // beside the context that the listing itself made
	Major, Minor      int
	LegacyPool        bool
	Integrated        bool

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
	answer, err := llama.Ask(ctx, l.Build.Path, l.With(spec).Env, "--list-devices")
	result := parseListing(answer)
	if err != nil {
		result.complete = false
		if result.trouble == "" {
			result.trouble = err.Error()
		}
	}
	return result
}

func parseListing(answer llama.Answer) listing {
	var (
		device  = regexp.MustCompile(`(?m)^  (\S+): (.*) \((\d{1,12}) MiB, (\d{1,12}) MiB free\)\r?$`)
		details = regexp.MustCompile(`Device (\d+): .*?(?:compute capability (\d+)\.(\d+))?, VMM: (yes|no)`)
		shared  = regexp.MustCompile(`ggml_vulkan: (\d+) = .*\| uma: 1`)
		trouble = regexp.MustCompile(`failed to initialize (?:CUDA|ROCm): .*|error while loading shared libraries: .*|CUDA error: .*`)
	)
	result := listing{
		complete: strings.Contains(answer.Stdout, "Available devices:"),
		usesCUDA: strings.Contains(answer.Stderr, "CUDA") || strings.Contains(answer.Stdout, "  CUDA0: "),
		trouble:  strings.TrimSpace(trouble.FindString(answer.Stderr)),
	}
	for _, match := range device.FindAllStringSubmatch(answer.Stdout, -1) {
		d := listed{Name: match[1], Description: match[2], Total: mebibytes(match[3]), Free: mebibytes(match[4])}
		d.LegacyPool = d.backend() == estimator.ROCm
		if d.Total > 0 || d.backend() != estimator.Other { // BLAS is listed too
			result.devices = append(result.devices, d)
		}
	}
	for _, match := range details.FindAllStringSubmatch(answer.Stderr, -1) {
		if d := result.named("CUDA"+match[1], "ROCm"+match[1]); d != nil {
			d.Major, _ = strconv.Atoi(match[2])
			d.Minor, _ = strconv.Atoi(match[3])
			d.LegacyPool = match[4] == "no"
		}
	}
	for _, match := range shared.FindAllStringSubmatch(answer.Stderr, -1) {
		if d := result.named("Vulkan" + match[1]); d != nil {
			d.Integrated = true
		}
	}
	return result
}

func (l listing) named(names ...string) *listed {
	if i := slices.IndexFunc(l.devices, func(d listed) bool { return slices.Contains(names, d.Name) }); i >= 0 {
		return &l.devices[i]
	}
	return nil
}

// mebibytes reads digits that a pattern has matched.
func mebibytes(digits string) bytesize.Bytes {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return bytesize.Bytes(n) * bytesize.MiB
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
