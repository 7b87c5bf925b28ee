package survey

import (
	"fmt"
	"strconv"
	"strings"

	"llama-warden/estimator"
	"llama-warden/llama/bytesize"
)

const maxImagined = 16 // as many as llama.cpp can use

// A card is one that can be imagined.
type card struct {
	name         string
	size         bytesize.Bytes
	major, minor int // its compute capability
}

func commonCards() []card {
	const gib = bytesize.GiB
	return []card{
		{"GTX 1080 Ti", 11 * gib, 6, 1},
		{"P40", 24 * gib, 6, 1},
		{"V100", 32 * gib, 7, 0},
		{"T4", 15 * gib, 7, 5},
		{"RTX 2080 Ti", 11 * gib, 7, 5},
		{"A100", 80 * gib, 8, 0},
		{"RTX 3060", 12 * gib, 8, 6},
		{"RTX 3070", 8 * gib, 8, 6},
		{"RTX 3080", 10 * gib, 8, 6},
		{"RTX 3090", 24 * gib, 8, 6},
		{"RTX A6000", 48 * gib, 8, 6},
		{"RTX 4060", 8 * gib, 8, 9},
		{"RTX 4060 Ti", 16 * gib, 8, 9},
		{"RTX 4070", 12 * gib, 8, 9},
		{"RTX 4080", 16 * gib, 8, 9},
		{"RTX 4090", 24 * gib, 8, 9},
		{"L4", 23 * gib, 8, 9},
		{"L40S", 45 * gib, 8, 9},
		{"H100", 80 * gib, 9, 0},
		{"H200", 140 * gib, 9, 0},
		{"RTX 5060 Ti", 16 * gib, 12, 0},
		{"RTX 5070", 12 * gib, 12, 0},
		{"RTX 5070 Ti", 16 * gib, 12, 0},
		{"RTX 5080", 16 * gib, 12, 0},
		{"RTX 5090", 32 * gib, 12, 0},
		{"RTX PRO 6000", 96 * gib, 12, 0},
	}
}

// Imagined returns idle CUDA cards by size or name, such as "24G,12G", "4x80G"
// or "2x3090". Like real ones, they lose a little to the driver.
func Imagined(gpus string) ([]estimator.Device, error) {
	var devices []estimator.Device
	for item := range strings.SplitSeq(gpus, ",") {
		count, c, err := parseCards(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		if count > maxImagined-len(devices) {
			return nil, fmt.Errorf("llama.cpp can use at most %d devices", maxImagined)
		}
		usable := c.size - driverReserve(c.size)
		for range count {
			devices = append(devices, estimator.Device{
				Name: fmt.Sprint("CUDA", len(devices)), Description: fmt.Sprintf("imagined %.4g GiB %s", float64(c.size)/float64(bytesize.GiB), c.name),
				Backend: estimator.CUDA, Total: usable, Free: usable, Certain: true, Major: c.major, Minor: c.minor,
			})
		}
	}
	return devices, nil
}

func parseCards(item string) (count int, c card, err error) {
	count, text := 1, item
	before, after, repeated := strings.Cut(item, "x")
	if n, err := strconv.Atoi(strings.TrimSpace(before)); repeated && err == nil {
		count, text = n, strings.TrimSpace(after)
	}
	plain := strings.NewReplacer(" ", "", "-", "", "nvidia", "", "geforce", "", "tesla", "", "rtx", "", "gtx", "")
	for _, known := range commonCards() {
		if plain.Replace(strings.ToLower(known.name)) == plain.Replace(strings.ToLower(text)) && count > 0 {
			return count, known, nil
		}
	}
	size, err := bytesize.Parse(text)
	if err != nil || count < 1 || size < bytesize.MiB || size > 64*bytesize.TiB {
		return 0, c, fmt.Errorf("%q is neither a GPU size such as 24G, 11500M or 4x80G, nor a card such as 3090, 2x5060ti or H100", item)
	}
	return count, card{"card", size, 8, 6}, nil
}

// driverReserve is about what NVIDIA's driver keeps of a card: 256 MiB of 12 GiB, 512 of 24.
func driverReserve(size bytesize.Bytes) bytesize.Bytes {
	return min(size/48, bytesize.GiB) / bytesize.MiB * bytesize.MiB
}
