package survey

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"llama-warden/estimator"
	"llama-warden/internal/hub"
	"llama-warden/llama"
	"llama-warden/llama/gguf"
)

const (
	// headerDeadline is how long a launch is delayed for the sake of an estimate.
	headerDeadline = 5 * time.Second
	quantsDeadline = 20 * time.Second
	quantsAtOnce   = 8
	maxQuants      = 64
)

// RemoteFiles is Files for a launch whose server has yet to download some of them. It reads their headers from where
// they would come. If it cannot, the error matches ErrNotDownloaded.
func RemoteFiles(ctx context.Context, l llama.Launch) (estimator.Files, error) {
	if l.Service.Hub.Offline {
		return Files(l)
	}
	ctx, cancel := context.WithTimeout(ctx, headerDeadline)
	defer cancel()
	return downloads{build: l.Build, env: l.Env, elsewhere: func(source llama.Source) (location, bool) {
		return locateRemote(ctx, l, source)
	}}.files(l.Spec, nil)
}

func locateRemote(ctx context.Context, l llama.Launch, source llama.Source) (found location, known bool) {
	failing := func(err error) (location, bool) {
		return location{fetch: func(string, *gguf.File) (*gguf.File, error) { return nil, err }}, true
	}
	if source.DockerRepo != "" {
		return found, false
	}
	address := source.URL
	if source.HFRepo != "" {
		mirror, _ := llama.LookupEnv(l.Env, "MODEL_ENDPOINT")
		older, _ := llama.LookupEnv(l.Env, "HF_ENDPOINT")
		address = cmp.Or(mirror, older, "https://huggingface.co/")
	}
	place, err := url.Parse(address)
	if err != nil {
		return failing(errors.New("its address is not a URL"))
	}
	client := hub.Client{Endpoint: place, Token: l.Service.Hub.Token}
	if found = (location{path: place.Path, fetched: true}); source.HFRepo != "" {
		repo, _, _ := strings.Cut(source.HFRepo, ":")
		listing, err := client.List(ctx, repo)
		if err != nil {
			return failing(err)
		}
		if found = (snapshot{dir: listing.Folder, names: listing.Names}).locate(source); found.path == "" {
			return failing(errors.New("the repository has no such model"))
		}
	}
	found.fetch = func(first string, like *gguf.File) (*gguf.File, error) {
		return gguf.ReadRemote(first, func(shard string) (io.ReaderAt, int64, error) {
			at := *place
			at.Path = shard
			file, err := client.Open(ctx, &at)
			return file, file.Size, err
		}, like)
	}
	return found, true
}

// A Quant is one of the models in a repository.
type Quant struct {
	Name  string
	Model *gguf.File // nil if its header could not be read
}

// Quants reads the header of every model in a launch's repository, smallest first. It returns none if the launch names
// one of them. Like may be any of them, which saves fetching each one's vocabulary.
func Quants(ctx context.Context, l llama.Launch, like *gguf.File) []Quant {
	source := l.Spec.Model
	if source.HFRepo == "" || strings.Contains(source.HFRepo, ":") || source.HFFile != "" || l.Service.Hub.Offline || like == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, quantsDeadline)
	defer cancel()
	repo, _ := locateRemote(ctx, l, source)
	names := repo.snapshot.models()
	quants := make([]Quant, min(len(names), maxQuants))
	var readers errgroup.Group
	readers.SetLimit(quantsAtOnce)
	for i := range quants {
		readers.Go(func() error {
			file := path.Join(repo.snapshot.dir, names[i])
			model, err := repo.fetch(file, like)
			if errors.Is(err, gguf.ErrDamaged) { // its vocabulary is another
				model, _ = repo.fetch(file, nil)
			}
			quants[i] = Quant{names[i], model}
			return nil
		})
	}
	_ = readers.Wait() // none fails
	slices.SortStableFunc(quants, func(a, b Quant) int {
		return cmp.Compare(cmp.Or(a.Model, &gguf.File{}).Size, cmp.Or(b.Model, &gguf.File{}).Size)
	})
	return quants
}
