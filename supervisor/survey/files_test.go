package survey

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"llama-warden/llama"
	"llama-warden/llama/bytesize"
	"llama-warden/llama/gguf"
	"llama-warden/test/rig"
)

func assumed(t testing.TB, number int, env []string, line string) llama.Launch {
	t.Helper()
	l, err := llama.Parse(llama.Assume(number), strings.Fields(line), env)
	require.NoError(t, err)
	return l
}

func put(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func putModels(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.Symlink(rig.Model(t, "tiny"), filepath.Join(dir, name)))
	}
}

func TestFilesReadsEveryHeader(t *testing.T) {
	tiny, adapter := rig.Model(t, "tiny"), rig.Adapter(t, "tiny", 4)
	files, err := Files(assumed(t, llama.Newest, nil, "-m "+tiny+" -md "+tiny+" --mmproj "+tiny+" --lora-scaled "+adapter+":0.5"))
	require.NoError(t, err)
	assert.Equal(t, []string{tiny, tiny, tiny, adapter}, []string{files.Model.Path, files.Draft.Path, files.Projector.Path, files.Adapters[0].Path})

	for _, flag := range []string{"-m", "-md", "--mmproj", "--lora", "--control-vector"} {
		_, err = Files(assumed(t, llama.Newest, nil, "-m "+tiny+" "+flag+" "+t.TempDir()+"/absent"))
		assert.ErrorIs(t, err, fs.ErrNotExist, flag)
	}
	_, err = Files(assumed(t, llama.Newest, nil, "-m "+put(t, t.TempDir()+"/page.gguf", "<html>Not Found</html>")))
	assert.ErrorIs(t, err, gguf.ErrDamaged)
}

// cachedHome is a home folder with downloads in both of llama.cpp's layouts.
func cachedHome(t *testing.T) string {
	home, commit := t.TempDir(), strings.Repeat("a", 40)
	flat, hub := home+"/.cache/llama.cpp", home+"/.cache/huggingface/hub/models--u--r"
	putModels(t, flat, "u_r_sub_m-Q4_K_M.gguf", "u_r_mmproj.gguf", "u_r_m-Q8_0.gguf", "fetched.gguf", "ai_smol_latest.gguf")
	put(t, flat+"/manifest=u=r=latest.json", `{"ggufFile": {"rfilename": "sub/m-Q4_K_M.gguf"}, "mmprojFile": {"rfilename": "mmproj.gguf"}}`)
	put(t, flat+"/manifest=u=r=Q8_0.json", `{"ggufFile": {"rfilename": "m-Q8_0.gguf"}}`)
	put(t, hub+"/refs/main", commit)
	putModels(t, hub+"/snapshots/"+commit, "m-F16.gguf", "m-Q8_0.gguf", "sub/m-Q4_K_M.gguf", "mmproj-F16.gguf", "mmproj-Q8_0.gguf", "mtp-m-Q8_0.gguf")
	return home
}

func TestFilesFindsDownloads(t *testing.T) {
	env := []string{"HOME=" + cachedHome(t)}
	for _, c := range []struct {
		build      int
		line, want string // the model, then any projector and draft
	}{
		{7880, "-hf u/r", "u_r_sub_m-Q4_K_M.gguf u_r_mmproj.gguf"},
		{7880, "-hf u/r --no-mmproj -hfd u/r:Q8_0", "u_r_sub_m-Q4_K_M.gguf u_r_m-Q8_0.gguf"},
		{7880, "-hf u/r -hff m-Q8_0.gguf", "u_r_m-Q8_0.gguf"},
		{7880, "-hf u/r:Q2_K", ""},
		{9222, "-hf u/r", "m-Q4_K_M.gguf mmproj-Q8_0.gguf"},
		{9222, "-hf u/r:f16", "m-F16.gguf mmproj-F16.gguf"},
		{9222, "-hf u/r -hff m-Q8_0.gguf --no-mmproj --spec-type draft-mtp", "m-Q8_0.gguf mtp-m-Q8_0.gguf"},
		{9222, "-hf u/r:Q2_K", ""},
		{9222, "-hf u/other", ""},
		{9222, "-mu https://host/a/fetched.gguf?token=x#y", "fetched.gguf"},
		{9222, "-mu https://host/a/fetched.gguf -mmu https://host/absent.gguf", ""},
		{9222, "-dr smol", "ai_smol_latest.gguf"},
	} {
		files, err := Files(assumed(t, c.build, env, c.line))
		if c.want == "" {
			assert.ErrorIs(t, err, ErrNotDownloaded, c.line)
			assert.NotErrorIs(t, err, fs.ErrNotExist, c.line)
			continue
		}
		require.NoError(t, err, c.line)
		var names []string
		for _, file := range []*gguf.File{files.Model, files.Projector, files.Draft} {
			if file != nil {
				names = append(names, filepath.Base(file.Path))
			}
		}
		assert.Equal(t, c.want, strings.Join(names, " "), "b%d %s", c.build, c.line)
	}
}

func TestTheRealServerPicksTheSameDownload(t *testing.T) {
	home := cachedHome(t)
	for _, name := range []rig.Build{rig.CUDA7880, rig.CPU9222} {
		env := append(rig.NewSim(t, rig.RTX3060).Env(), "HOME="+home, "XDG_CACHE_HOME="+home+"/.cache")
		l := launchOn(t, rig.Server(t, name), env, "-hf u/r --offline --no-mmproj")
		files, err := Files(l)
		require.NoError(t, err)
		rig.Start(t, env, l.Build.Path, l.Args...).AwaitOutput("loading model '" + files.Model.Path + "'")
	}
}

func TestImagined(t *testing.T) {
	devices, err := Imagined("2x24G, 12GiB")
	require.NoError(t, err)
	require.Len(t, devices, 3)
	assert.Equal(t, []any{"CUDA2", 12032 * bytesize.MiB, true}, []any{devices[2].Name, devices[2].Free, devices[2].Certain})
	for _, bad := range []string{"", "24", "big", "24G,", "0x24G", "-1G", "17x8G", "9999999999999999999x8G"} {
		_, err := Imagined(bad)
		assert.Error(t, err, bad)
	}
}

func TestCardsCanBeNamed(t *testing.T) {
	devices, err := Imagined("2x3090, GeForce RTX 5060 Ti,p40")
	require.NoError(t, err)
	require.Len(t, devices, 4)
	assert.Equal(t, []string{"imagined 24 GiB RTX 3090", "imagined 16 GiB RTX 5060 Ti"}, []string{devices[1].Description, devices[2].Description})
	assert.Equal(t, 6, devices[3].Major)
}

func TestADownloadMustFitItsDisk(t *testing.T) {
	launch, err := llama.Parse(llama.Assume(llama.Newest), []string{"-hf", "maker/model"}, []string{"LLAMA_CACHE=" + t.TempDir() + "/not/yet"})
	require.NoError(t, err)
	assert.NoError(t, CheckDisk(launch, bytesize.MiB))
	assert.ErrorContains(t, CheckDisk(launch, 1024*bytesize.TiB), "LLAMA_CACHE")
}
