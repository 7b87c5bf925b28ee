package settings_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"llama-warden/estimator/planner"
	"llama-warden/llama/bytesize"
	"llama-warden/supervisor/settings"
)

func write(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "warden.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, text string) settings.Settings {
	t.Helper()
	s, err := settings.Load([]string{"--warden-config", write(t, text)}, nil)
	require.NoError(t, err)
	return s
}

func TestDefaults(t *testing.T) {
	s, err := settings.Load(nil, []string{"HOME=/home/a"})
	require.NoError(t, err)
	assert.Equal(t, planner.Policy{Mode: planner.Enforce, Margin: 256 * bytesize.MiB, Spare: bytesize.GiB, Allow: planner.DefaultSteps()}, s.Policy)
	assert.Equal(t, []time.Duration{2 * time.Minute, time.Second, 0}, []time.Duration{s.Wait, s.Poll, s.HangTimeout})
	assert.Equal(t, "/home/a/.local/state/llama-warden", s.StateDir)

	s, err = settings.Load(nil, []string{"HOME=/home/a", "STATE_DIRECTORY=/var/lib/a:/var/lib/b"})
	require.NoError(t, err)
	assert.Equal(t, "/var/lib/a", s.StateDir)
}

func TestFlagsBeatTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	path := write(t, "wait: 1s\npoll: 1s\nhang-timeout: 1s\nargs: [-m, a.gguf, -c, 512]\n")
	s, err := settings.Load(
		[]string{"-c", "1024", "--warden-wait=3s"},
		[]string{"LLAMA_WARDEN_CONFIG=" + path, "LLAMA_WARDEN_WAIT=2s", "LLAMA_WARDEN_HANG_TIMEOUT=2s", "LLAMA_WARDEN_POLL="})
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{3 * time.Second, 2 * time.Second, time.Second}, []time.Duration{s.Wait, s.HangTimeout, s.Poll})
	assert.Equal(t, []string{"-m", "a.gguf", "-c", "512", "-c", "1024"}, s.Args)
}

func TestTheServersWordsComeThroughUnchanged(t *testing.T) {
	groups := [][]string{
		{"-m", "a b.gguf"},
		{"--ctx_size", "8k"},
		{"--never-heard-of"},
		{"--never-heard-of", "3"},
		{""},
		{"--x=y"},
		{"--chat-template", "--warden-mode"},
		{"-fa", "on"},
		{"--jinja"},
	}
	rapid.Check(t, func(t *rapid.T) {
		var mixed, want []string
		for _, group := range rapid.SliceOf(rapid.SampledFrom(groups)).Draw(t, "flags") {
			if rapid.Bool().Draw(t, "ours") {
				mixed = append(mixed, "--warden_min_ctx", "2048")
			}
			mixed, want = append(mixed, group...), append(want, group...)
		}
		s, err := settings.Load(mixed, nil)
		require.NoError(t, err)
		require.Equal(t, want, s.Args)
	})
}

func TestAllow(t *testing.T) {
	first, last := planner.Steps()[0], planner.Steps()[len(planner.Steps())-1]
	assert.Empty(t, load(t, "allow: none").Policy.Allow)
	assert.Empty(t, load(t, "allow: []").Policy.Allow)
	assert.Equal(t, []planner.Step{last, first}, load(t, "allow: ["+string(last)+", "+string(first)+"]").Policy.Allow)
	assert.Equal(t, append(planner.DefaultSteps(), last), load(t, "allow: default, "+string(last)).Policy.Allow)
}

func TestBadSettingsNameTheirCause(t *testing.T) {
	for want, args := range map[string][]string{
		`--warden-marign: unknown setting "marign"; did you mean "margin"?`: {"--warden-marign", "1G"},
		"--warden-wait needs a value":                                       {"--warden-wait"},
		`--warden-wait: "90" is not a duration`:                             {"--warden-wait", "90"},
		"the least is 10ms":                                                 {"--warden-poll", "0s"},
		"512 needs a unit":                                                  {"--warden-margin", "512"},
		`"1.5" is not a whole number`:                                       {"--warden-min-ctx", "1.5"},
		"choose from enforce, fit, observe":                                 {"--warden-mode", "force"},
		`"9090" is not an address`:                                          {"--warden-metrics", "9090"},
		"no such file":                                                      {"--warden-config", "/absent.yaml"},
	} {
		_, err := settings.Load(args, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadFilesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"mode: fit\n\nhang_timout: 3s":        `line 3: unknown setting "hang-timout"; did you mean "hang-timeout"?`,
		"mode: fit\nwait: 90":                 `line 2: wait: "90" is not a duration`,
		"mode: fit\nmode: fit":                "line 2: mode is set twice",
		"args: -m a.gguf":                     "line 1: args must be a list",
		"args:\n- -c\n- {a: b}":               "on line 3; put it in quotes",
		"mode: [fit]":                         "line 1: mode takes a single value",
		"- mode":                              "line 1: expected settings",
		"mode: fit\n\twait: 1s":               "line 2",
		"config: other.yaml":                  "cannot name another",
		"mode: fit\n---\nwait: 1s":            "line 2",
		"#" + strings.Repeat("x", 2<<20):      "at most 1 MiB",
		"args: " + strings.Repeat("[", 50000): "depth",
	} {
		_, err := settings.Load([]string{"--warden-config", write(t, text)}, nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "mode: fit\nargs:\n  - -m\n  - a.gguf\n  - --seed\n  - 010\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00"
	for _, text := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "---\n\n# note\n" + clean + "\n\n", utf16} {
		s := load(t, text)
		assert.Equal(t, planner.Fit, s.Policy.Mode)
		assert.Equal(t, []string{"-m", "a.gguf", "--seed", "010"}, s.Args)
	}
	for _, text := range []string{"", "# nothing yet\n", "---\n", "mode:\nargs:\n"} {
		assert.Equal(t, planner.Enforce, load(t, text).Policy.Mode)
	}
}

func TestAFlagAndItsValueMayShareAnItem(t *testing.T) {
	s := load(t, "args:\n- -m  my models/a.gguf\n- --alias\n- -c 1\n- --jinja\n- -c 512\n")
	assert.Equal(t, []string{"-m", "my models/a.gguf", "--alias", "-c 1", "--jinja", "-c", "512"}, s.Args)
}

func TestStrayVariablesAreReportedButNotThoseOfKubernetes(t *testing.T) {
	s, err := settings.Load(nil, []string{"LLAMA_WARDEN_PORT=tcp://10.0.0.1:80", "LLAMA_WARDEN_SERVICE_HOST=10.0.0.1", "LLAMA_WARDEN_MOED=fit"})
	require.NoError(t, err)
	assert.Equal(t, []string{`LLAMA_WARDEN_MOED: unknown setting "moed"; did you mean "mode"?`}, s.Ignored)
}

func TestEditedPointsAtTheLineThatChanged(t *testing.T) {
	const before = "mode: fit\nargs:\n- -b\n- 512\n- -c\n- 4096\n"
	assert.Empty(t, load(t, "# moved down\n"+before).Edited(load(t, before)))
	assert.Contains(t, load(t, strings.Replace(before, "4096", "512", 1)).Edited(load(t, before)), "warden.yaml line 6")
}

func TestWatchSeesEveryWayOfSaving(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "warden.yaml")
	put := func(name, text string) string {
		name = filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
		return name
	}
	link := func(target, name string) {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, "next")))
		require.NoError(t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, name)))
	}
	put("warden.yaml", "first")
	seen := make(chan string, 100)
	require.NoError(t, settings.Watch(t.Context(), path, func() {
		text, _ := os.ReadFile(path)
		seen <- string(text)
	}))
	for _, save := range []struct {
		how string
		do  func(text string)
	}{
		{"in place", func(text string) { put("warden.yaml", text) }},
		{"by rename", func(text string) { require.NoError(t, os.Rename(put("swap", text), path)) }},
		{"as a ConfigMap", func(text string) {
			put("..1/warden.yaml", text)
			link("..1", "..data")
			link("..data/warden.yaml", "warden.yaml")
		}},
		{"by a ConfigMap's swap", func(text string) {
			put("..2/warden.yaml", text)
			link("..2", "..data")
		}},
		{"behind the link", func(text string) { put("..2/warden.yaml", text) }},
	} {
		save.do(save.how)
		for text := ""; text != save.how; {
			select {
			case text = <-seen:
			case <-time.After(time.Minute):
				t.Fatalf("saving %s went unseen", save.how)
			}
		}
	}
}

func TestTheManualListsEverySettingWithItsDefault(t *testing.T) {
	manual, err := os.ReadFile("../../docs/settings.md")
	require.NoError(t, err)
	_, table, _ := strings.Cut(string(manual), "| Setting | Default |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := strings.Split(table, "\n")[2:]
	require.Len(t, rows, len(settings.Definitions()))
	for i, d := range settings.Definitions() {
		cells := strings.Split(rows[i], " | ")
		assert.Equal(t, "| `"+d.Name+"`", cells[0])
		if d.Default != "" {
			assert.Equal(t, "`"+d.Default+"`", cells[1])
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("mode: fit\nargs: [-m, a]\nallow: [context]", "--warden-wait=1s -c 1")
	path := write(f, "")
	f.Fuzz(func(t *testing.T, file, line string) {
		require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
		s, err := settings.Load(slices.Concat([]string{"--warden-config", path}, strings.Fields(strings.ReplaceAll(line, "config", ""))), nil)
		if err == nil {
			assert.GreaterOrEqual(t, s.Poll, 10*time.Millisecond)
			assert.NotEmpty(t, s.Policy.Mode)
		}
	})
}
