package survey

import (
	"fmt"
	"strconv"
	"strings"

	"llama-warden/estimator"
	"llama-warden/llama/bytesize"
)

const maxImagined = 16 // as many as llama.cpp can use

// Imagined returns idle CUDA cards of the given sizes, such as "24G,12G" or
// "4x80G". Like real ones, they lose a little to the driver.
func Imagined(gpus string) ([]estimator.Device, error) {
	var devices []estimator.Device
	for item := range strings.SplitSeq(gpus, ",") {
		count, size, err := parseCards(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		if count > maxImagined-len(devices) {
			return nil, fmt.Errorf("llama.cpp can use at most %d devices", maxImagined)
		}
		usable := size - driverReserve(size)
		for range count {
			devices = append(devices, estimator.Device{
				Name: fmt.Sprint("CUDA", len(devices)), Description: fmt.Sprintf("imagined %.4g GiB card", float64(size)/float64(bytesize.GiB)),
				Backend: estimator.CUDA, Total: usable, Free: usable, Certain: true, Major: 8, Minor: 6,
			})
		}
	}
	return devices, nil
}

func parseCards(item string) (count int, size bytesize.Bytes, err error) {
	count, text := 1, item
	if before, after, repeated := strings.Cut(item, "x"); repeated {
		count, _ = strconv.Atoi(before)
		text = after
	}
	size, err = bytesize.Parse(text)
	if err != nil || count < 1 || size < bytesize.MiB || size > 64*bytesize.TiB {
		return 0, 0, fmt.Errorf("%q is not a GPU size such as 24G, 11500M or 4x80G", item)
	}
	return count, size, nil
}

// driverReserve is about what NVIDIA's driver keeps of a card: 256 MiB of 12 GiB, 512 of 24.
func driverReserve(size bytesize.Bytes) bytesize.Bytes {
	return min(size/48, bytesize.GiB) / bytesize.MiB * bytesize.MiB
}
