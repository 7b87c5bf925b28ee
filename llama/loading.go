package llama

import "strings"

// The flags that say how weights are loaded were independent switches until
// LoadMode. Since then each of them replaces the whole mode.

var loadModes = []string{"auto", "none", "mmap", "mlock", "mmap+mlock", "dio"}

func readLoadMode(s *state, mode string) error {
	_, err := choose(mode, loadModes)
	s.Mlock = strings.HasSuffix(mode, "mlock")
	s.Mmap = mode == "auto" || strings.HasPrefix(mode, "mmap") ||
		mode == "mlock" && !s.build.documents("--load-mode", "mmap+mlock")
	return err
}

func readMlock(s *state, _ string) error {
	if s.build.Has(LoadMode) {
		return readLoadMode(s, "mlock")
	}
	s.Mlock = true
	return nil
}

func readMmap(s *state, value string) error {
	s.Mmap = isTruthy(value)
	if s.build.Has(LoadMode) {
		s.Mlock = false
	} else if s.Mmap && !s.build.Has(MmapByDefaultAgain) {
		s.directIO = false
	}
	return nil
}

func readDirectIO(s *state, value string) error {
	if s.build.Has(LoadMode) {
		return readLoadMode(s, "none")
	}
	s.directIO = isTruthy(value)
	return nil
}

// editLoading rewrites the loading flags as a whole, because they interact.
func (e *editor) editLoading(have, want *state) {
	if have.Mmap == want.Mmap && have.Mlock == want.Mlock {
		return
	}
	e.remove("--mmap", "--mlock", "--direct-io", "--load-mode")
	if e.build.Has(LoadMode) {
		modes := map[[2]bool]string{{false, false}: "none", {true, false}: "mmap", {false, true}: "mlock", {true, true}: "mmap+mlock"}
		e.set("--load-mode", modes[[2]bool{want.Mmap, want.Mlock}])
		return
	}
	e.set("--mmap", formatBool(want.Mmap))
	e.set("--mlock", formatBool(want.Mlock))
}
