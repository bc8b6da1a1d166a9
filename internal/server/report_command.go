package server

import (
	"net/url"
	"path/filepath"

	"agent-sidecar/checkpoint/store"
	"agent-sidecar/internal/config"
	"agent-sidecar/internal/plain"
	"agent-sidecar/internal/secret"
)

// reportCommand returns what shows the run's report from any directory, or "" without checkpoints. It holds no credential.
func reportCommand(cfg *config.Config) string {
	location, err := store.Parse(cfg.Store)
	if err != nil || !cfg.Checkpoints() {
		return ""
	}
	where := location.String()
	if u, err := url.Parse(cfg.Store); err == nil && location.Dir == "" {
		// A bucket is not found without its parameters, of which only an endpoint's URL can hold a secret.
		query := u.Query()
		query.Del("prefix")
		for name := range query {
			query.Set(name, secret.StripURLs(query.Get(name)))
		}
		if len(query) > 0 {
			where += "?" + query.Encode()
		}
	}
	command := "sidecar report --store " + plain.ShellWord(where) + " --run-id " + plain.ShellWord(cfg.RunID)
	if file, err := filepath.Abs(cfg.StoreKeyFile); err == nil && cfg.StoreKeyFile != "" {
		command += " --store-key-file " + plain.ShellWord(file)
	}
	return command
}
