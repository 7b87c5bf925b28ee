package llama

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
)

func readAPIKeys(s *state, value string) error {
	if !s.build.documents("--api-key", "comma-separated") {
		s.service.APIKeys = append(s.service.APIKeys, value)
		return nil
	}
	for _, key := range splitCSV(value) {
		if key != "" {
			s.service.APIKeys = append(s.service.APIKeys, key)
		}
	}
	return nil
}

// keyFiles is the content of every --api-key-file.
type keyFiles struct {
	keys []string
	// misread is set when the server would find other keys there: it keeps a
	// byte order mark and carriage returns, and a pipe can be read only once.
	misread bool
}

func (b Build) readKeyFiles(paths []string) (keyFiles, error) {
	var found keyFiles
	for _, path := range paths {
		data, err := readSmallFile(path)
		if err != nil {
			return keyFiles{}, fmt.Errorf("--api-key-file: %w", err)
		}
		info, err := os.Stat(path)
		clean := bytes.TrimPrefix(data, []byte("\ufeff"))
		if err != nil || !info.Mode().IsRegular() || len(clean) < len(data) {
			found.misread = true
		}
		for line := range strings.SplitSeq(string(clean), "\n") {
			key := strings.TrimSpace(line)
			found.misread = found.misread || key != line
			if key != "" && (key[0] != '#' || !b.documents("--api-key-file", "comments")) {
				found.keys = append(found.keys, key)
			}
		}
	}
	return found, nil
}

// maxSmallFile has room for a quarter of a million keys.
const maxSmallFile = 16 << 20

func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSmallFile+1))
	if len(data) > maxSmallFile {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxSmallFile>>20)
	}
	return data, err
}
