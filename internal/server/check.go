package server

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
)

// Check finds what is wrong with cfg without using the network, adds to its
// warnings, makes its paths absolute, and returns the proxy's options.
func Check(cfg *config.Config, environ []string) (proxy.Options, error) {
	options, err := cfg.ProxyOptions(environ)
	if err == nil {
		err = blame(cfg, options.Validate())
	}
	errs := []error{err, cfg.CheckCheckpoints()}
	for _, key := range []string{"upstream_key_file", "upstream_ca_file", "upstream_protocol", "upstream_prefill", "upstream_trust_done", "upstream_aws_sign", "upstream_aws_region"} {
		if cfg.IsSet(key) && cfg.Upstream.URL == "" {
			errs = append(errs, cfg.Invalid(key, errors.New("this applies to --upstream, which is not set")))
		}
	}

	if cfg.From != "" && !cfg.Checkpoints() {
		errs = append(errs, cfg.Invalid("from", errNoCheckpoints))
	}

	plan := planStop(cfg.ShutdownTimeout, cfg.ShutdownDelay, cfg.Checkpoints())
	switch {
	case cfg.ShutdownTimeout == 0:
		errs = append(errs, cfg.Invalid("shutdown_timeout", errors.New("must be above 0s")))
	case plan.linger < cfg.ShutdownDelay:
		errs = append(errs, cfg.Invalid("shutdown_delay", fmt.Errorf(
			"at most %v fits in a shutdown timeout of %v; raise --shutdown-timeout, and a pod's grace period with it", plan.linger, cfg.ShutdownTimeout)))
	case cfg.Checkpoints() && plan.finalEnd <= plan.floor:
		cfg.Warnings = append(cfg.Warnings, fmt.Sprintf("a shutdown timeout of %v leaves no time for the final checkpoint", cfg.ShutdownTimeout))
	}
	if host, _, _ := net.SplitHostPort(cfg.Listen); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		cfg.Warnings = append(cfg.Warnings, fmt.Sprintf("listen address %q is not on loopback: whoever reaches it can use the routes' keys", cfg.Listen))
	}
	cfg.WarnOfUnusedKeys(options.Routes, environ)
	if cfg.Upstream.URL != "" && len(cfg.Routes) > 0 {
		cfg.Warnings = append(cfg.Warnings, "upstream is set, so the file's routes are ignored")
	}
	return options, errors.Join(errs...)
}

// blame names the flag, variable or line that gave the proxy a bad option.
func blame(cfg *config.Config, err error) error {
	var bad *proxy.OptionError
	if !errors.As(err, &bad) {
		return err
	}
	key := strings.Replace(bad.Key, ".upstream.", ".", 1)
	if field, ok := strings.CutPrefix(key, "routes.0."); ok && cfg.Upstream.URL != "" {
		key = strings.TrimSuffix("upstream_"+field, "_url")
	}
	return cfg.Invalid(key, bad.Err)
}
