package server

import (
	"net/url"
	"path/filepath"
	"regexp"

	"agent-sidecar/checkpoint/store"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/plain"
)

// endpointSecrets matches a user with a password, and a query. An endpoint need not have a scheme.
var endpointSecrets = regexp.MustCompile(`^(\w+://)?.*@|\?.*`)

// reportCommand returns what shows the run's report from any directory, or "" without checkpoints. It holds no credential.
func reportCommand(cfg *config.Config) string {
	location, err := store.Parse(cfg.Store)
	if err != nil || !cfg.Checkpoints() {
		return ""
	}
	where := location.Dir
	if u, err := url.Parse(cfg.Store); err == nil && location.Dir == "" {
		// A bucket is not found without its parameters, of which only the endpoint can hold a secret.
		query := u.Query()
		if endpoint := query.Get("endpoint"); endpoint != "" {
			query.Set("endpoint", endpointSecrets.ReplaceAllString(endpoint, "$1"))
		}
		u.RawQuery, u.Fragment = query.Encode(), ""
		where = u.String()
	}
	command := "sidecar report --store " + plain.ShellWord(where) + " --run-id " + plain.ShellWord(cfg.RunID)
	if file, err := filepath.Abs(cfg.StoreKeyFile); err == nil && cfg.StoreKeyFile != "" {
		command += " --store-key-file " + plain.ShellWord(file)
	}
	return command
}
