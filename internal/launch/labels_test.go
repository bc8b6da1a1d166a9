package launch

import (
	"maps"
	"os/exec"
	"path/filepath"
	"testing"

	"agent-sidecar/internal/config"
)

func TestARunIsLabelledWithItsRepositoryAndBranch(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "folder")
	environ := []string{"GIT_CONFIG_NOSYSTEM=1"}
	git := func(args ...string) {
		cmd := exec.Command("git", args...)
		if cmd.Env = environ; cmd.Run() != nil {
			t.Fatal("git failed: ", args)
		}
	}
	git("init", "-b", "fix/totals", dir)
	for remote, want := range map[string]string{
		"https://user:s3cr/et@example.com/acme/shop.git": "acme/shop",
		"https://example.com:8443/acme/shop/?token=s3":   "acme/shop",
		"git@example.com:acme/shop.git":                  "acme/shop",
		"ssh://git@example.com:22/acme/team/shop":        "acme/team/shop",
		"/srv/git/other.git":                             "folder",
	} {
		git("-C", dir, "config", "remote.origin.url", remote)
		cfg := config.Config{Workspace: dir}
		if AddGitLabels(&cfg, environ); !maps.Equal(cfg.Run.Labels, config.Labels{"repository": want, "branch": "fix/totals"}) {
			t.Errorf("%s: got %v", remote, cfg.Run.Labels)
		}
	}
	cfg := config.Config{Workspace: dir, Run: config.Run{Labels: config.Labels{"repository": "mine", "branch": ""}}}
	if AddGitLabels(&cfg, environ); !maps.Equal(cfg.Run.Labels.Present(), map[string]string{"repository": "mine"}) {
		t.Errorf("the user's labels became %v", cfg.Run.Labels)
	}
}
