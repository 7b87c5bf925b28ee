package llamabin

import (
	"debug/buildinfo"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"llama-warden/llama"
)

const (
	serverName = "llama-server"
	wardenName = "llama-warden"
)

// Find returns the real server: the one that setting names, else llama-server
// on PATH. It passes over the warden, which may be installed under that name.
// When there is no such program the error is an fs.ErrNotExist.
func Find(setting string) (string, error) {
	if strings.Contains(setting, "/") {
		if _, err := exec.LookPath(setting); err != nil {
			return "", fmt.Errorf("find llama-server: %w", err)
		}
		if isWarden(setting) {
			return "", llama.Invalid(fmt.Errorf("%s is llama-warden itself, not the real llama-server", setting))
		}
		return filepath.Abs(setting)
	}
	if setting == "" {
		setting = serverName
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		path := filepath.Join(dir, setting)
		if filepath.IsAbs(path) && isProgram(path) && !isWarden(path) && !startsWarden(path) {
			return path, nil
		}
	}
	return "", notOnPathError(setting)
}

type notOnPathError string

func (e notOnPathError) Error() string {
	return string(e) + " is not on PATH; install llama.cpp, or name the binary with --warden-server"
}

func (notOnPathError) Unwrap() error { return fs.ErrNotExist }

func isProgram(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}

// isWarden recognises this program and any copy of it, of any version.
func isWarden(path string) bool {
	self, selfErr := os.Stat("/proc/self/exe")
	other, otherErr := os.Stat(path)
	if selfErr == nil && otherErr == nil && os.SameFile(self, other) {
		return true
	}
	info, err := buildinfo.ReadFile(path)
	return err == nil && filepath.Base(info.Path) == wardenName
}

// startsWarden recognises a script that stands for the warden, which would start it for ever.
func startsWarden(path string) bool {
	return slices.ContainsFunc(scriptWords(path), func(word string) bool {
		return word == wardenName || filepath.Base(word) == wardenName && isProgram(word)
	})
}

// scriptWords returns the words of a script, without its comments, and nil for any other file.
func scriptWords(path string) []string {
	const maxScript = 16 << 10
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxScript))
	if err != nil || !strings.HasPrefix(string(text), "#!") {
		return nil
	}
	words := []string{}
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			words = append(words, strings.FieldsFunc(line, func(r rune) bool {
				return strings.ContainsRune(" \t\r\n\"'=;", r)
			})...)
		}
	}
	return words
}
