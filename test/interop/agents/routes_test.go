//go:build interop

package agents_test

import (
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"agent-sidecar/internal/testkit/fakeagent"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/internal/testkit/sidecartest"
)

// serveDocumentedRoutes starts a sidecar with the manual's routes for other providers, each host replaced by one handler.
func serveDocumentedRoutes(t *testing.T, h http.Handler) *sidecartest.Sidecar {
	block := regexp.MustCompile("```yaml\n(routes:[^`]*name: ollama[^`]*)```")
	var routes string
	check(t, filepath.WalkDir("../../../docs", func(path string, _ fs.DirEntry, err error) error {
		page, _ := os.ReadFile(path) // or a directory
		if found := block.FindSubmatch(page); found != nil {
			routes = string(found[1])
		}
		return err
	}))
	if routes == "" {
		t.Fatal("no page has a YAML block of routes with one named ollama")
	}
	file := filepath.Join(t.TempDir(), "sidecar.yaml")
	routes = regexp.MustCompile(`https?://[^/\s]+`).ReplaceAllString(routes, sidecartest.Upstream(t, h).URL)
	check(t, os.WriteFile(file, []byte(routes), 0o600))
	return binary.Serve(t, nil, "--config", file)
}

func TestTheDocumentedRoutesRecover(t *testing.T) {
	t.Parallel()
	const publishers = "/v1/projects/p/locations/us-east5/publishers/"
	for _, c := range []struct {
		protocol          fakeagent.Protocol
		route, base, path string // base is the path in the route's URL
	}{
		{fakeagent.Chat(), "/azure", "", "/openai/deployments/d/chat/completions?api-version=2024-10-21"},
		{fakeagent.Responses(), "/azure", "", "/openai/v1/responses"},
		{fakeagent.Gemini(), "/vertex", "", publishers + "google/models/m:streamGenerateContent?alt=sse"},
		{fakeagent.Anthropic(), "/vertex", "", publishers + "anthropic/models/m:streamRawPredict"},
		{fakeagent.Chat(), "/openrouter", "/api", "/v1/chat/completions"},
		{fakeagent.Responses(), "/openrouter", "/api", "/v1/responses"},
		{fakeagent.Chat(), "/ollama", "", "/v1/chat/completions"},
		{fakeagent.Responses(), "/ollama", "", "/v1/responses"},
	} {
		t.Run(c.route[1:]+" "+c.protocol.Name, func(t *testing.T) {
			t.Parallel()
			turn := fm.Say(conclusion).Resuming()
			model := fm.Script(turn.CutAfter(" twice", fm.Reset), turn)
			resp, err := http.Post(serveDocumentedRoutes(t, model).URL+c.route+c.path, "application/json", strings.NewReader(c.protocol.Request(prompt)))
			check(t, err)
			defer resp.Body.Close()
			stream, err := io.ReadAll(resp.Body)
			check(t, err)
			if got, err := c.protocol.Read(string(stream)); err != nil || got.Text != conclusion {
				t.Fatalf("got %q, %v", got.Text, err)
			}
			if again := model.Requests()[1]; strings.TrimSuffix(again.Path+"?"+again.Query, "?") != c.base+c.path {
				t.Errorf("the continuation went to %s?%s", again.Path, again.Query)
			}
		})
	}
}
