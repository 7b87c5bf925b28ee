package bytesize_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
)

func TestParseTakesEveryUnitAsBinary(t *testing.T) {
	for text, want := range map[string]bytesize.Bytes{
		"24G": 24 * bytesize.GiB, "24GB": 24 * bytesize.GiB, "1.5GiB": 1536 * bytesize.MiB, "256 MiB": 256 * bytesize.MiB, "0": 0,
	} {
		got, err := bytesize.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "lots", "-1G", "12Q"} {
		_, err := bytesize.Parse(text)
		assert.ErrorContains(t, err, "not a size", text)
	}
}

func TestStringRoundsToTheNearestMiB(t *testing.T) {
	assert.Equal(t, "14,067 MiB", (14067*bytesize.MiB - 400*bytesize.KiB).String())
	assert.Equal(t, "-2,029 MiB", (-2029 * bytesize.MiB).String())
}

func TestRoundUp(t *testing.T) {
	assert.Equal(t, 4*bytesize.MiB, (2*bytesize.MiB + 1).RoundUp(2*bytesize.MiB))
	assert.Equal(t, 2*bytesize.MiB, (2 * bytesize.MiB).RoundUp(2*bytesize.MiB))
}
