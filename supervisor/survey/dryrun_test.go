package survey

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama/bytesize"
	"llama-warden/test/rig"
)

func TestDryRunMatchesTheLiveServer(t *testing.T) {
	env := append(rig.NewSim(t, rig.RTX3090, rig.RTX3060).Env(), "LLAMA_ARG_PORT=1")
	l := launchOn(t, rig.Server(t, rig.CUDA7880), env, "-m "+rig.Model(t, "llama3.2-1b-q8")+
		" -c 8192 -ngl 99 -ts 1,3 -ub 256 -fa on -ctk q8_0 -ctv q8_0 -ot blk.1.ffn=CPU --metrics --cache-ram 0 --no-warmup --swa-full")
	measured, err := DryRun(t.Context(), l)
	require.NoError(t, err)
	require.Len(t, measured.Devices, 3)
	assert.Equal(t, 1, measured.Spec.Slots)

	server := rig.Start(t, env[:len(env)-1], l.Build.Path, append(l.Args, "--fit", "off")...)
	server.AwaitOutput("server is listening")
	for _, d := range measured.Devices[:2] {
		for kind, got := range map[string]bytesize.Bytes{"model": d.Model, "KV": d.KV, "compute": d.Compute} {
			match := regexp.MustCompile(fmt.Sprintf(`%s %s buffer size = +(\d+)`, d.Device, kind)).FindStringSubmatch(server.Output())
			require.NotNil(t, match)
			assert.Equal(t, match[1], strconv.Itoa(int(got/MiB)), "%s %s", d.Device, kind)
		}
	}
}

func TestDryRunSizesWhatDoesNotFit(t *testing.T) {
	for name, device := range map[rig.Build]string{rig.CUDA7880: "CUDA0", rig.CPU9222: "Host"} {
		env := rig.NewSim(t, "1024 0 8.6 Small").Env()
		measured, err := DryRun(t.Context(), launchOn(t, rig.Server(t, name), env, "-m "+rig.Model(t, "llama3.2-1b-q8")+" -c 32768 -np 2"))
		require.NoError(t, err)
		assert.Equal(t, device, measured.Devices[0].Device)
		assert.Equal(t, bytesize.GiB, measured.Devices[0].KV)
	}
}

func TestDryRunFailures(t *testing.T) {
	env := rig.NewSim(t, rig.RTX3060).Env()
	_, err := DryRun(t.Context(), launchOn(t, rig.Server(t, rig.CUDA6800), env, "-m "+rig.Model(t, "tiny")))
	assert.ErrorIs(t, err, ErrNoDryRun)
	_, err = DryRun(t.Context(), launchOn(t, rig.Server(t, rig.CUDA7880), env, "-m "+put(t, t.TempDir()+"/empty.gguf", "")))
	assert.ErrorContains(t, err, "gave no sizes")
}
