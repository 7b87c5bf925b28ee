package gpu

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestVisible(t *testing.T) {
	cards := []Card{
		{Name: "a", UUID: "GPU-11", PCI: "0000:01:00.0", Major: 6, Minor: 1},
		{Name: "b", UUID: "GPU-12", PCI: "0000:02:00.0", Major: 8, Minor: 6},
		{Name: "c", UUID: "GPU-23", PCI: "0000:0a:00.0", Major: 8, Minor: 6},
	}
	const only = "CUDA_VISIBLE_DEVICES="
	for env, want := range map[string]string{
		"":                             "bca",
		"CUDA_DEVICE_ORDER=PCI_BUS_ID": "abc",
		"CUDA_DEVICE_ORDER=PCI_BUS_ID;" + only + "2,0": "ca",
		only + "2, 0":         "ab",
		only + "GPU-2,GPU-11": "ca",
		only + "0,GPU-1,1":    "b",
		only + "1,7,0":        "c",
		only + "0,0":          "",
		only + "-1":           "",
		only:                  "",
		only + "MIG-1234":     "",
	} {
		got := ""
		for _, card := range Visible(cards, strings.Split(env, ";")) {
			got += card.Name
		}
		assert.Equal(t, want, got, env)
	}
}
