//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"llama-warden/test/rig"
)

// guestMark is on the guest's kernel command line, so that no other machine's systemd is ever touched.
const guestMark = "llama_warden_test_guest"

// The guest runs this same test binary, and then powers off.
const checkUnit = `[Unit]
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/deploy.test -test.v -test.run=UnderSystemd
StandardOutput=tty
TTYPath=/dev/console
`

func TestUnderSystemd(t *testing.T) {
	if strings.Contains(read(t, "/proc/cmdline"), guestMark) {
		inGuest(t)
		return
	}
	root := newRoot(t, "tiny", largeModel)
	makeInstall(t, "DESTDIR="+root, "PREFIX=/usr")
	run(t, "cp", os.Args[0], filepath.Join(root, "deploy.test"))
	write(t, filepath.Join(root, "etc/systemd/system/check.service"), checkUnit)
	write(t, filepath.Join(root, "etc/machine-id"), strings.Repeat("5", 32)+"\n")
	write(t, filepath.Join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\n")
	write(t, filepath.Join(root, "etc/group"), "root:x:0:\nvideo:x:44:\nrender:x:104:\n")
	run(t, "ln", "-s", "/app/llama-server", filepath.Join(root, "usr/bin"))

	console := boot(t, root)
	t.Log(console)
	if !strings.Contains(console, "--- PASS: TestUnderSystemd (") {
		t.Error("the tests in the guest failed")
	}
}

// boot runs a root under software emulation, with no network, and returns its console's output.
func boot(t *testing.T, root string) string {
	t.Helper()
	disk := filepath.Join(t.TempDir(), "disk")
	run(t, "mkfs.ext4", "-q", "-d", root, disk, "1G")
	kernels, err := filepath.Glob(filepath.Join(rig.Installed(t, "debian", "kernel"), "boot/vmlinuz-*"))
	require.NoError(t, err)
	require.Len(t, kernels, 1)

	qemu := rig.Installed(t, "debian", "qemu")
	return runWith(t, append(unpackedEnv(t, "qemu"), "QEMU_MODULE_DIR="+qemu+"/usr/lib/x86_64-linux-gnu/qemu"),
		tool(t, "qemu", "qemu-system-x86_64"), "-L", qemu+"/usr/share/qemu", "-L", qemu+"/usr/share/seabios",
		"-accel", "tcg", "-cpu", "max", "-m", "2048", "-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-drive", "file="+disk+",format=raw,if=none,id=root", "-device", "nvme,drive=root,serial=1", "-kernel", kernels[0],
		"-append", "console=ttyS0 loglevel=1 panic=-1 root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd "+
			"systemd.unit=check.service systemd.show_status=0 "+guestMark)
}
