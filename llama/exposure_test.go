package llama

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestToolsNeedAKeyWhereTheNetworkReachesThem(t *testing.T) {
	mcp := writeFile(t, t.TempDir()+"/mcp.json", "{}")
	for line, refused := range map[string]bool{
		"--tools all":                                 true,
		"-ag":                                         true,
		"--webui-mcp-proxy":                           true,
		"--mcp-servers-json {}":                       true,
		"--mcp-servers-config " + mcp:                 true,
		"LLAMA_ARG_TOOLS=read_file":                   true,
		"LLAMA_ARG_AGENT=1 --no-agent":                false,
		"--tools all --api-key k":                     false,
		"--tools all " + allowToolsFlag:               false,
		"--ui-mcp-proxy --no-ui-mcp-proxy":            false,
		"LLAMA_ARG_ALLOW_UNAUTHENTICATED_TOOLS=1 -ag": false,
	} {
		service := mustParse(t, Assume(int(ToolsNeedKey)), line).Service
		assert.Equal(t, refused, service.CheckExposure([]string{"127.0.0.1", "0.0.0.0"}) != nil, line)
		assert.NoError(t, service.CheckExposure([]string{"localhost", "::1", "127.0.0.2", "/a.sock"}), line)
	}
	assert.NoError(t, mustParse(t, Assume(Newest), "--tools all").Service.CheckExposure([]string{"::"}), "an older build allows it")
}

func TestTheHostHeaderIsCheckedWhenOriginsAreLimited(t *testing.T) {
	for line, checks := range map[string]bool{"": false, "--tools all": true, "--tools all --cors-origins *": false, "--cors-origins localhost": true} {
		assert.Equal(t, checks, mustParse(t, Assume(int(ToolsNeedKey)), line).Service.ChecksHost, line)
	}
}
