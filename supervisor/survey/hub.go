package survey

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"llama-warden/llama"
)

// inHub follows Hugging Face's cache layout. It chooses among the files that
// are there as the server does when it is offline.
func (d downloads) inHub(source llama.Source) location {
	repo, _, _ := strings.Cut(source.HFRepo, ":")
	return readSnapshot(d.repoDir(repo)).locate(source)
}

func (d downloads) repoDir(repo string) string {
	return filepath.Join(d.hubDir(), "models--"+strings.ReplaceAll(repo, "/", "--"))
}

func (s snapshot) locate(source llama.Source) location {
	_, tag, _ := strings.Cut(source.HFRepo, ":")
	found := location{fetched: true, snapshot: s}
	name := source.HFFile
	if name == "" {
		name = s.model(tag)
	}
	// A repository with a preset starts a router instead.
	if name != "" && !slices.Contains(s.names, "preset.ini") {
		found.path = filepath.Join(s.dir, name)
		found.projector = s.sibling(found.path, "mmproj")
	}
	return found
}

// snapshot is the files of one commit of a repository.
type snapshot struct {
	dir   string
	names []string
}

func readSnapshot(repoDir string) snapshot {
	refs := []string{"main"}
	others, _ := os.ReadDir(filepath.Join(repoDir, "refs"))
	for _, ref := range others {
		refs = append(refs, ref.Name())
	}
	s := snapshot{dir: filepath.Join(repoDir, "snapshots")}
	for _, ref := range refs {
		if commit, _ := os.ReadFile(filepath.Join(repoDir, "refs", ref)); len(commit) > 0 {
			s.dir = filepath.Join(s.dir, strings.TrimSpace(string(commit)))
			_ = fs.WalkDir(os.DirFS(s.dir), ".", func(name string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					s.names = append(s.names, name)
				}
				return nil // what cannot be read is not downloaded
			})
			break
		}
	}
	return s
}

// models names the files that can be served, each by its first shard.
func (s snapshot) models() []string {
	notModel := regexp.MustCompile(`(mmproj|imatrix|mtp-|eagle3-|dflash-|dspark-)[^/]*$`)
	shard := regexp.MustCompile(`-(\d{5})-of-\d{5}\.gguf$`)
	return slices.DeleteFunc(slices.Clone(s.names), func(name string) bool {
		part := shard.FindStringSubmatch(name)
		return !strings.HasSuffix(name, ".gguf") || notModel.MatchString(name) || part != nil && part[1] != "00001"
	})
}

// model returns the name of the file that a tag such as Q4_K_M stands for.
func (s snapshot) model(tag string) string {
	models := s.models()
	tags := []string{tag}
	if tag == "" {
		tags = []string{"Q4_K_M", "Q8_0", ""}
	}
	for _, tag := range tags {
		tagged := regexp.MustCompile(`(?i)` + regexp.QuoteMeta(strings.ToValidUTF8(tag, "?")) + `[.-]`)
		if at := slices.IndexFunc(models, tagged.MatchString); at >= 0 {
			return models[at]
		}
	}
	return ""
}

// sibling returns the path of the file with a keyword in its name that goes
// best with a model: the nearest folder above it, then the nearest precision.
func (s snapshot) sibling(modelPath, keyword string) string {
	best, bestDepth, bestGap := "", 0, 0
	for _, name := range s.names {
		path := filepath.Join(s.dir, name)
		if !strings.HasSuffix(name, ".gguf") || !strings.Contains(name, keyword) ||
			!strings.HasPrefix(modelPath, filepath.Dir(path)+"/") {
			continue
		}
		depth, gap := strings.Count(name, "/"), bitsOf(name)-bitsOf(modelPath)
		gap = max(gap, -gap)
		if best == "" || depth > bestDepth || depth == bestDepth && gap < bestGap {
			best, bestDepth, bestGap = path, depth, gap
		}
	}
	return best
}

// bitsOf reads the precision from a file's name: 4 for "model-Q4_K_M.gguf", 16 for "mmproj-F16.gguf".
func bitsOf(name string) int {
	name = regexp.MustCompile(`(-\d{5}-of-\d{5})?\.gguf$`).ReplaceAllString(name, "")
	bits, _ := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(name[strings.LastIndexAny(name, "-./")+1:]))
	return bits
}
