package llama

import (
	"errors"
	"slices"
	"strings"
)

// Newer servers make two checks on their own address. Behind the warden that address is a unix socket, which
// passes both, so the warden makes them on the public one.

const allowToolsFlag = "--allow-unauthenticated-tools"

// ErrExposedTools is the server's refusal to let the network run commands without a key.
var ErrExposedTools = Invalid(errors.New("tools, MCP servers or the MCP proxy would be open to the network with no API key; " +
	"set --api-key, use --host 127.0.0.1, or pass " + allowToolsFlag + " on a trusted network"))

// agent is what a launch lets its clients do besides inference.
type agent struct {
	tools, mcpJSON string
	mcpFile, proxy bool
	anyone         bool // the user has allowed it without a key
}

func (a agent) runsTools() bool { return a.tools != "" || a.mcpJSON != "" || a.mcpFile }

func readAgent(s *state, value string) error {
	s.agent.tools, s.agent.proxy = "", isTruthy(value)
	if s.agent.proxy {
		s.agent.tools = "all"
	}
	return nil
}

// resolveExposure works out which of the checks this build would make.
func (s *state) resolveExposure() {
	s.agent.mcpFile = slices.ContainsFunc(s.mentions, func(m fileMention) bool { return m.option.name() == "--mcp-servers-config" })
	limits := func(flag string) bool { return s.build.documents(flag, "--cors-origins") }
	if s.corsOrigins == "" && (s.agent.runsTools() && limits("--tools") || s.agent.proxy && limits("--ui-mcp-proxy")) {
		s.corsOrigins = "localhost"
	}
	if s.corsOrigins != "*" {
		s.service.Origins = s.corsOrigins
	}
	if s.build.Accepts(allowToolsFlag) {
		s.service.ToolsNeedKey = (s.agent.runsTools() || s.agent.proxy) && !s.agent.anyone
		s.service.ChecksHost = s.service.Origins != "" || s.corsOrigins == "" && s.agent.runsTools()
	}
}

// CheckExposure returns ErrExposedTools if the server would refuse to listen on these hosts.
func (s Service) CheckExposure(hosts []string) error {
	reachable := func(host string) bool {
		return !strings.HasSuffix(host, ".sock") && !strings.HasPrefix(host, "127.") &&
			!slices.Contains([]string{"localhost", "::1", "[::1]"}, host)
	}
	if s.ToolsNeedKey && len(s.APIKeys) == 0 && slices.ContainsFunc(hosts, reachable) {
		return ErrExposedTools
	}
	return nil
}
