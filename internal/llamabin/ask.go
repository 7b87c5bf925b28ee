package llamabin

import (
	"bytes"
	"context"
	"errors"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Answer is what one of llama.cpp's programs printed.
type Answer struct{ Stdout, Stderr string }

// Ask runs a program that should soon exit, free of the llama.cpp settings in
// env. When ctx ends it kills the program and its children. The answer holds
// what was printed even when there is an error.
func Ask(ctx context.Context, program string, env []string, args ...string) (Answer, error) {
	var stdout, stderr cappedBuffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		return strings.HasPrefix(variable, "LLAMA_ARG_") || strings.HasPrefix(variable, "LLAMA_LOG_") ||
			strings.HasPrefix(variable, "LLAMA_API_KEY=") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
	})
	cmd.Env = append(cmd.Env, "GGML_NO_BACKTRACE=1") // an abort would wait for a debugger
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second

	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if errors.Is(err, exec.ErrWaitDelay) { // it succeeded, but a wrapper's other child holds the pipes
		err = nil
	}
	return Answer{Stdout: stdout.kept.String(), Stderr: stderr.kept.String()}, err
}

// maxAnswer is several times the longest answer, which is a verbose dry run.
const maxAnswer = 8 << 20

// cappedBuffer keeps about the first maxAnswer bytes written to it.
type cappedBuffer struct{ kept bytes.Buffer }

func (c *cappedBuffer) Write(p []byte) (int, error) {
	if c.kept.Len() < maxAnswer {
		c.kept.Write(p)
	}
	return len(p), nil
}
