package launch

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/config"
)

// AddGitLabels labels a run with its workspace's repository and branch, unless the user has given those labels.
func AddGitLabels(cfg *config.Config, environ agents.Env) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	git := func(args ...string) string {
		cmd := exec.CommandContext(ctx, "git", args...)
		cmd.Dir, cmd.Env = cfg.Workspace, environ
		out, _ := cmd.Output() // without git, or outside a repository, there are no such labels
		return strings.TrimSpace(string(out))
	}
	top := git("rev-parse", "--show-toplevel")
	if top == "" {
		return
	}
	for key, value := range map[string]string{
		"repository": cmp.Or(repositoryName(git("config", "--get", "remote.origin.url")), filepath.Base(top)),
		// CI checks out a commit, and names its branch in a variable.
		"branch": cmp.Or(git("branch", "--show-current"), environ.Get("GITHUB_HEAD_REF"), environ.Get("GITHUB_REF_NAME"), environ.Get("CI_COMMIT_REF_NAME")),
	} {
		if _, given := cfg.Run.Labels[key]; !given {
			_ = cfg.Run.Labels.Add(key, value) // a name that is no label's value is left out
		}
	}
}

// remoteHost matches what comes before the path in a URL, or in git's short form for SSH.
var remoteHost = regexp.MustCompile(`^(\w[\w+]*://(.*@)?[^/]*/|[^/]*:)`)

// repositoryName returns a remote's path, which is the same over SSH and HTTPS and holds no credential.
// A remote that is a directory has none.
func repositoryName(remote string) string {
	host := remoteHost.FindString(remote)
	if host == "" {
		return ""
	}
	path, _, _ := strings.Cut(remote[len(host):], "?")
	return strings.TrimSuffix(strings.Trim(path, "/"), ".git")
}
