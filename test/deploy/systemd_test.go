//go:build deploy

package deploy

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"llama-warden/test/rig"
)

const (
	service = "llama-warden.service"
	socket  = "llama-warden.socket"
	// Its vocabulary is small, so it loads quickly under emulation, and its KV cache is large.
	largeModel = "mixtral-8x7b-q5km"

	tinyFlags    = "-m /models/tiny.gguf -c 1024"
	largeFlags   = "-m /models/" + largeModel + ".gguf -ngl 99 -fit off"
	refusedFlags = largeFlags + " -c 1000000"
)

func inGuest(t *testing.T) {
	rig.Patience = 3 * time.Minute
	t.Run("serves", checkServes)
	t.Run("credential", checkCredential)
	t.Run("slow load", checkSlowLoad)
	t.Run("kernel OOM kill", checkOOMKill)
	t.Run("refusal", checkRefusal)
	t.Run("socket", checkSocket)
	t.Run("template", checkTemplate)
	t.Run("drop-in", checkDropIn)
}

// unit is a systemd unit in the guest.
type unit struct {
	t    *testing.T
	name string
}

// newUnit puts a unit on the simulated card, with these further settings. It is stopped when the test ends.
func newUnit(t *testing.T, name string, settings ...string) unit {
	t.Helper()
	dropIns := "/etc/systemd/system/" + name + ".d"
	write(t, dropIns+"/zz-test.conf", fmt.Sprintf("[Service]\nEnvironment=%s\nReadWritePaths=/gpusim\n%s\n",
		strings.Join(simulatorEnv, " "), strings.Join(settings, "\n")))
	run(t, "systemctl", "daemon-reload")
	u := unit{t, name}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(u.journal())
		}
		// The socket stops first, so that nothing starts the service again.
		run(t, "systemctl", "stop", socket, name)
		run(t, "systemctl", "reset-failed")
		run(t, "sh", "-c", "rm -rf "+dropIns+" /var/lib/private/llama-warden*/*")
	})
	return u
}

// configure writes /etc/llama-warden/NAME.yaml.
func configure(t *testing.T, name, flags string) {
	t.Helper()
	write(t, "/etc/llama-warden/"+name+".yaml", `args: ["`+strings.Join(strings.Fields(flags), `", "`)+"\"]\n")
}

func (u unit) do(verb string) { run(u.t, "systemctl", verb, u.name) }

func (u unit) show(property string) string {
	return run(u.t, "systemctl", "show", "--value", "--property", property, u.name)
}

func (u unit) journal() string {
	return run(u.t, "journalctl", "--no-pager", "--output=cat", "--lines=25", "--unit", u.name)
}

func (u unit) await(what string, condition func() bool) {
	u.t.Helper()
	for deadline := time.Now().Add(rig.Patience); !condition(); time.Sleep(200 * time.Millisecond) {
		require.True(u.t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

func (u unit) awaitWatchdog() {
	u.t.Helper()
	last := u.show("WatchdogTimestampMonotonic")
	u.await("it fed the watchdog", func() bool { return u.show("WatchdogTimestampMonotonic") != last })
}

// serving checks that a port answers at once, which is what an active unit promises.
func serving(t *testing.T, port string) *rig.Client {
	t.Helper()
	client := rig.Connect(t, "127.0.0.1:"+port)
	status, body := client.Get("/health")
	require.Equal(t, http.StatusOK, status, body)
	require.NoError(t, client.Prompt(20))
	return client
}

func wardenStatus(t *testing.T) gjson.Result {
	t.Helper()
	return gjson.Parse(run(t, "llama-warden", "status", "--json"))
}

func checkServes(t *testing.T) {
	// With no driver behind it, a device node that the sandbox lets through fails with ENXIO.
	run(t, "mknod", "-m", "666", "/dev/nvidiactl", "c", "195", "255")
	u := newUnit(t, service, "WatchdogSec=20", "ExecStartPre=-/bin/cat /dev/nvidiactl")
	configure(t, "config", tinyFlags)
	u.do("start")
	client := serving(t, "8080")
	assert.Contains(t, u.show("StatusText"), "serving")
	assert.Contains(t, run(t, "journalctl", "--identifier=cat"), "/dev/nvidiactl: No such device or address")
	assert.True(t, wardenStatus(t).Get("nvml_up").Bool())
	u.awaitWatchdog()

	configure(t, "config", tinyFlags+" -c 512")
	u.do("reload")
	u.await("the new flags were applied", func() bool {
		_, props := client.Get("/props")
		return gjson.Get(props, "default_generation_settings.n_ctx").Int() == 512 && u.show("ActiveState") == "active"
	})
	assert.Equal(t, "0", u.show("NRestarts"))
	u.do("stop")
	assert.Equal(t, "success", u.show("Result"))
}

func checkCredential(t *testing.T) {
	require.NoError(t, os.WriteFile("/key", []byte("secret\n"), 0o600))
	u := newUnit(t, service, "LoadCredential=key:/key")
	configure(t, "config", tinyFlags+" --api-key-file /run/credentials/llama-warden.service/key")
	u.do("start")
	client := rig.Connect(t, "127.0.0.1:8080")
	assert.ErrorContains(t, client.Prompt(20), "401")
	client.APIKey = "secret"
	assert.NoError(t, client.Prompt(20))
}

func checkSlowLoad(t *testing.T) {
	const timeout = 15 * time.Second
	u := newUnit(t, service, "TimeoutStartSec="+timeout.String())
	configure(t, "config", tinyFlags)
	write(t, "/gpusim/hang", "1")
	defer os.Remove("/gpusim/hang")
	run(t, "systemctl", "start", "--no-block", service)
	time.Sleep(timeout + 5*time.Second)
	require.Equal(t, "start", u.show("SubState"), "the unit must be neither ready nor timed out")
	write(t, "/gpusim/hang", "0")
	u.do("start")
	serving(t, "8080")
	assert.Equal(t, "0", u.show("NRestarts"))
}

// checkOOMKill lets the prompt cache, which lives in host RAM, outgrow the unit's limit.
func checkOOMKill(t *testing.T) {
	u := newUnit(t, service, "MemoryMax=700M")
	configure(t, "config", largeFlags+" -c 4096 -np 1 --cache-ram 8192")
	u.do("start")
	client, pid := serving(t, "8080"), u.show("MainPID")
	oomKills := func() string {
		_, count, _ := strings.Cut(read(t, "/sys/fs/cgroup"+u.show("ControlGroup")+"/memory.events"), "oom_kill ")
		return strings.Fields(count)[0]
	}
	// Each new conversation sends the last one to the cache, which costs 64 MiB.
	conversations := 0
	converse := func() {
		conversations++
		status, body := client.Post("/completion", fmt.Sprintf(`{"n_predict":1,"prompt":[%s300]}`, strings.Repeat(fmt.Sprint(300+conversations, ","), 511)))
		require.Equal(t, http.StatusOK, status, body)
	}
	for oomKills() == "0" {
		require.Less(t, conversations, 20, "the kernel never killed the server")
		converse()
	}
	t.Logf("killed in conversation %d; then: %s", conversations, u.show("StatusText"))

	// Twice what killed it before.
	for range 2 * conversations {
		converse()
	}
	assert.Equal(t, "1", oomKills(), "one degrade must be enough")
	assert.Equal(t, pid, u.show("MainPID"), "the unit must outlive its server")
	assert.Contains(t, u.show("StatusText"), "degraded")
	_, status := client.Get("/warden/status")
	assert.EqualValues(t, 1, gjson.Get(status, "restarts.oom-host").Int())
	assert.Less(t, gjson.Get(status, "host.predicted_bytes").Int(), int64(700<<20))
}

// expectRefusal checks that the unit has failed for good, and says why.
func (u unit) expectRefusal() {
	u.t.Helper()
	u.await("the unit failed", func() bool { return u.show("ActiveState") == "failed" })
	attempt := u.show("ExecMainStartTimestampMonotonic")
	time.Sleep(2 * time.Second)
	assert.Equal(u.t, "failed", u.show("SubState"), "a pending restart would show as auto-restart")
	assert.Equal(u.t, attempt, u.show("ExecMainStartTimestampMonotonic"))
	assert.Equal(u.t, "exit-code", u.show("Result"))
	assert.Equal(u.t, "78", u.show("ExecMainStatus"))
}

func checkRefusal(t *testing.T) {
	u := newUnit(t, service)
	configure(t, "config", refusedFlags)
	require.Error(t, exec.CommandContext(t.Context(), "systemctl", "start", service).Run())
	u.expectRefusal()
	status := rig.Run(t, nil, "systemctl", "status", "--no-pager", "--full", "--lines=0", service).Output()
	t.Log(status)
	assert.Regexp(t, `Status: ".*refused: needs`, status)
}

func checkSocket(t *testing.T) {
	u := newUnit(t, service)
	configure(t, "config", tinyFlags+" --port 9999")
	run(t, "systemctl", "start", socket)
	require.Equal(t, "inactive", u.show("ActiveState"))
	client := rig.Connect(t, "127.0.0.1:8080")
	u.await("a connection started the service", func() bool { return client.Prompt(20) == nil })

	u.do("stop")
	configure(t, "config", refusedFlags)
	require.Error(t, client.Prompt(20))
	u.expectRefusal()
	assert.Equal(t, "listening", unit{t, socket}.show("SubState"))
}

func checkTemplate(t *testing.T) {
	ports := map[string]string{"chat": "8081", "code": "8082"}
	for instance, port := range ports {
		configure(t, instance, tinyFlags+" --port "+port)
		newUnit(t, "llama-warden@"+instance+".service")
	}
	run(t, "systemctl", "start", "llama-warden@chat", "llama-warden@code")
	run(t, "systemctl", "restart", "llama-warden@chat")
	for _, port := range ports {
		serving(t, port)
	}
}

func checkDropIn(t *testing.T) {
	const existing = "/etc/systemd/system/llama-server.service"
	write(t, existing, "[Service]\nEnvironment=LLAMA_ARG_PORT=8083\nExecStart=/app/llama-server "+tinyFlags+"\n")
	write(t, existing+".d/warden.conf", strings.Replace(read(t, "/usr/share/llama-warden/drop-in.conf"),
		"/usr/local/bin/llama-server -m /srv/models/model.gguf", "/app/llama-server "+tinyFlags, 1))
	u := newUnit(t, "llama-server.service")
	u.do("start")
	serving(t, "8083")
	assert.Equal(t, u.show("MainPID"), wardenStatus(t).Get("pid").Raw)
}
