package settings

import (
	"context"
	"fmt"

	"llama-warden/internal/llamabin"
	"llama-warden/llama"
)

// Launch finds the server, and reads Args and env as that binary will.
func (s Settings) Launch(ctx context.Context, env []string) (llama.Launch, error) {
	build, err := s.Build(ctx, env)
	if err != nil {
		return llama.Launch{}, err
	}
	return llama.Parse(build, s.Args, env)
}

// Build finds the server, and what it can do.
func (s Settings) Build(ctx context.Context, env []string) (llama.Build, error) {
	path, err := llamabin.Find(s.Server)
	if err != nil {
		return llama.Build{}, err
	}
	return llamabin.Inspect(ctx, path, env, s.StateDir)
}

// Refresh returns what a launch means to the server as it is on disk now.
func (s Settings) Refresh(ctx context.Context, launch llama.Launch) (llama.Launch, error) {
	if launch.Build.Path == "" || llamabin.Unchanged(launch.Build, launch.Env) {
		return launch.Under(launch.Build)
	}
	build, err := s.Build(ctx, launch.Env)
	switch {
	case err != nil:
		return launch, err
	case build.Opaque() && !launch.Build.Opaque(): // half of an upgrade
		return launch, fmt.Errorf("%s no longer answers --help", build.Path)
	}
	return launch.Under(build)
}
