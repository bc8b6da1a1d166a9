package scan

import (
	"path"
	"strings"

	"agent-sidecar/internal/agents"
)

// credentials are the well-known secrets of agents and cloud tools, as they lie
// in a home directory, which may be anywhere in the workspace. An entry that
// ends in a slash covers a whole directory. docs/reference/checkpoints.md repeats them.
var credentials = append(agents.Secrets(),
	".config/github-copilot/apps.json",
	".config/github-copilot/hosts.json",

	".config/gh/hosts.yml",
	".config/git/credentials",
	".git-credentials",
	".netrc",

	".aws/credentials",
	".aws/cli/cache/",
	".aws/sso/cache/",
	".azure/accessTokens.json",
	".azure/msal_token_cache.json",
	".azure/service_principal_entries.json",
	".config/gcloud/access_tokens.db",
	".config/gcloud/application_default_credentials.json",
	".config/gcloud/credentials.db",
	".config/gcloud/legacy_credentials/",
	".docker/config.json",
	".kube/config",
	".terraform.d/credentials.tfrc.json",
	".vault-token",
)

// isCredential reports whether the regular file at a path is a well-known secret.
func isCredential(file string) bool {
	if !strings.HasPrefix(file, ".") && !strings.Contains(file, "/.") {
		return false
	}
	file = "/" + file
	if strings.Contains(file, "/.ssh/") {
		// Keys can have any name, so only what is known to be public is kept.
		name := path.Base(file)
		return name != "config" && name != "authorized_keys" && !strings.HasPrefix(name, "known_hosts") && !strings.HasSuffix(name, ".pub")
	}
	for _, c := range credentials {
		at := len(file) - len(c)
		if strings.HasSuffix(c, "/") {
			at = strings.LastIndex(file, c)
		}
		if at > 0 && file[at-1] == '/' && strings.HasPrefix(file[at:], c) {
			return true
		}
	}
	return false
}
