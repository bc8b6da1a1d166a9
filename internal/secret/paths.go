package secret

import (
	"path"
	"slices"
	"strings"
)

// credentials are the logins of agents and cloud tools, and agents' copies of their environment, as
// they lie in a home directory, which may be anywhere in the workspace. An entry that ends in a
// slash covers a whole directory. docs/reference/checkpoints.md repeats them.
var credentials = []string{
	".claude/.credentials.json", ".claude/sessions/", ".claude/session-env/", ".claude/shell-snapshots/",
	".codex/auth.json", ".codex/.credentials.json", ".codex/shell_snapshots/",
	".gemini/oauth_creds.json", ".gemini/mcp-oauth-tokens.json", ".gemini/gemini-credentials.json",
	".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json",
	".pi/agent/auth.json",
	".qwen/oauth_creds.json", ".qwen/mcp-oauth-tokens.json",
	".config/github-copilot/apps.json", ".config/github-copilot/hosts.json",

	".config/gh/hosts.yml", ".config/git/credentials", ".git-credentials", ".netrc",

	".aws/credentials", ".aws/cli/cache/", ".aws/sso/cache/",
	".azure/accessTokens.json", ".azure/msal_token_cache.json", ".azure/service_principal_entries.json",
	".config/gcloud/access_tokens.db", ".config/gcloud/application_default_credentials.json",
	".config/gcloud/credentials.db", ".config/gcloud/legacy_credentials/",
	".docker/config.json", ".kube/config", ".terraform.d/credentials.tfrc.json", ".vault-token",
}

// CredentialsIn returns the credentials in a directory such as ".codex", by their
// paths from it. One that ends in a slash is a directory.
func CredentialsIn(dir string) (paths []string) {
	for _, c := range credentials {
		if rest, ok := strings.CutPrefix(c, dir+"/"); ok {
			paths = append(paths, rest)
		}
	}
	return paths
}

// IsCredential reports whether the regular file at a slash-separated path is a well-known
// login, which belongs to the machine and not to the work. No checkpoint holds one unasked.
func IsCredential(file string) bool {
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

// secretNames match the files that people keep secrets in.
var secretNames = []string{
	".env", ".env[._-]*", "*.env", "*.env.*", ".envrc", ".dev.vars", ".flaskenv",
	"*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
	".npmrc", ".pypirc", ".netrc", ".pgpass", ".htpasswd", ".git-credentials", "kubeconfig", "*.kubeconfig",
	"*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.*",
	"credentials", "credentials.*", "*-credentials.*", "secret.*", "secrets", "secrets.*", ".secrets*", "*.secret", "*.secrets",
	"service-account*.json", "client_secret*.json",
}

// harmless are the endings of templates, public keys and source code, whatever they are named after.
var harmless = strings.Fields(`.example .sample .template .dist .pub .md .rst .html .css
	.go .py .pyi .pyc .rs .js .mjs .cjs .jsx .ts .tsx .vue .java .kt .rb .c .h .cc .cpp .cs .swift .tf`)

// HoldsSecrets reports whether the file at a slash-separated path is a credential, or one that people
// keep secrets in. A checkpoint saves the second kind, since the agent needs it, but no view shows it.
func HoldsSecrets(file string) bool {
	if IsCredential(file) {
		return true
	}
	name := strings.ToLower(path.Base(file))
	if slices.Contains(harmless, path.Ext(name)) {
		return false
	}
	if dir := path.Base(path.Dir(file)); dir == "secrets" || dir == ".secrets" {
		return name != ".gitignore" && name != ".gitkeep"
	}
	return slices.ContainsFunc(secretNames, func(pattern string) bool {
		// A workspace has many files, and the pattern's first letters rule out most of them quickly.
		literal := strings.TrimPrefix(pattern, "*")[:4]
		if !strings.Contains(name, literal) {
			return false
		}
		matched, _ := path.Match(pattern, name)
		return matched
	})
}
