package logparse

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"llama-warden/llama/bytesize"
)

// Listing is what a server printed for --list-devices.
type Listing struct {
	Complete bool   // it got as far as the list; old builds abort on a full card
	UsesCUDA bool   // it showed that it has the CUDA back end, working or not
	Trouble  string // the line that says why a back end did not start
	Devices  []ListedDevice
}

// ListedDevice is one device in a Listing.
type ListedDevice struct {
	Name, Description string
	Total             bytesize.Bytes
	Free              bytesize.Bytes `json:"-"` // it is stale by the time that it could be read back
	Major, Minor      int            // CUDA compute capability
	LegacyPool        bool           // the driver has no virtual memory management
	Integrated        bool
}

// ParseListing reads the output of --list-devices.
func ParseListing(stdout, stderr string) Listing {
	var (
		device  = regexp.MustCompile(`(?m)^  (\S+): (.*) \((\d{1,12}) MiB, (\d{1,12}) MiB free\)\r?$`)
		details = regexp.MustCompile(`Device (\d+): .*?(?:compute capability (\d+)\.(\d+))?, VMM: (yes|no)`)
		shared  = regexp.MustCompile(`ggml_vulkan: (\d+) = .*\| uma: 1`)
		trouble = regexp.MustCompile(`failed to initialize (?:CUDA|ROCm): .*|error while loading shared libraries: .*|CUDA error: .*`)
	)
	l := Listing{
		Complete: strings.Contains(stdout, "Available devices:"),
		UsesCUDA: strings.Contains(stderr, "CUDA") || strings.Contains(stdout, "  CUDA0: "),
		Trouble:  strings.TrimSpace(trouble.FindString(stderr)),
	}
	for _, match := range device.FindAllStringSubmatch(stdout, -1) {
		l.Devices = append(l.Devices, ListedDevice{
			Name: match[1], Description: match[2], Total: wholeMiB(match[3]), Free: wholeMiB(match[4]),
			LegacyPool: strings.HasPrefix(match[1], "ROCm"),
		})
	}
	for _, match := range details.FindAllStringSubmatch(stderr, -1) {
		if d := l.named("CUDA"+match[1], "ROCm"+match[1]); d != nil {
			d.Major, _ = strconv.Atoi(match[2])
			d.Minor, _ = strconv.Atoi(match[3])
			d.LegacyPool = match[4] == "no"
		}
	}
	for _, match := range shared.FindAllStringSubmatch(stderr, -1) {
		if d := l.named("Vulkan" + match[1]); d != nil {
			d.Integrated = true
		}
	}
	return l
}

func (l Listing) named(names ...string) *ListedDevice {
	if i := slices.IndexFunc(l.Devices, func(d ListedDevice) bool { return slices.Contains(names, d.Name) }); i >= 0 {
		return &l.Devices[i]
	}
	return nil
}

// wholeMiB reads digits that a pattern has matched.
func wholeMiB(digits string) bytesize.Bytes {
	n, _ := strconv.ParseInt(digits, 10, 64)
	return bytesize.Bytes(n) * bytesize.MiB
}
