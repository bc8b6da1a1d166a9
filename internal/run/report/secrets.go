package report

import (
	"path"
	"regexp"
	"strings"
)

// secretNames match the files that people keep secrets in. A checkpoint saves
// them, since the agent needs them, but a report gets passed around.
var secretNames = []string{
	".env", ".env[._-]*", "*.env", "*.env.*", ".envrc", ".dev.vars", ".flaskenv",
	"*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "id_rsa*", "id_ecdsa*", "id_ed25519*",
	".npmrc", ".pypirc", ".netrc", ".pgpass", ".htpasswd", ".git-credentials", "kubeconfig", "*.kubeconfig",
	"*.tfvars", "*.tfvars.json", "*.tfstate", "*.tfstate.*",
	"credentials", "credentials.*", "*-credentials.*", "secret.*", "secrets", "secrets.*", ".secrets*", "*.secret", "*.secrets",
	"service-account*.json", "client_secret*.json",
}

// harmless are the endings of templates and of source code, whatever they are named after.
var harmless = regexp.MustCompile(`\.(example|sample|template|dist|go|py|rs|js|ts|tsx|java|rb|c|h|md)$`)

func holdsSecrets(file string) bool {
	name := strings.ToLower(path.Base(file))
	if harmless.MatchString(name) {
		return false
	}
	for _, pattern := range secretNames {
		if matched, _ := path.Match(pattern, name); matched {
			return true
		}
	}
	return false
}

var envFile = regexp.MustCompile(`(?:^|[^\w)\]])(\.env[\w.-]*)`)

// namesEnvFile covers a call whose change was never saved, and so is not known.
func namesEnvFile(arguments string) bool {
	if !strings.Contains(arguments, ".env") {
		return false
	}
	for _, match := range envFile.FindAllStringSubmatch(arguments, -1) {
		if holdsSecrets(match[1]) {
			return true
		}
	}
	return false
}
