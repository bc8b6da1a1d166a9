package proxy

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"agent-sidecar/proxy/internal/upstream"
	"agent-sidecar/recovery"
)

// Validate returns an [*OptionError] for the first option that cannot be
// used. It reads the key and certificate files, and makes no connection.
func (o Options) Validate() error {
	_, err := o.withDefaults().build()
	return err
}

func invalid(key, format string, args ...any) error {
	return &OptionError{Key: key, Err: fmt.Errorf(format, args...)}
}

func (o Options) build() (routes, error) {
	if err := o.checkLimits(); err != nil {
		return nil, err
	}
	if len(o.Routes) == 0 {
		return nil, invalid("routes", "there must be at least one")
	}
	var routes routes
	for i, config := range o.Routes {
		key := fmt.Sprintf("routes.%d.", i)
		r, err := config.build(key, o.Dial)
		if err != nil {
			return nil, err
		}
		for _, other := range routes {
			if other.Name == r.Name {
				return nil, invalid(key+"name", "two routes are named %q", r.Name)
			}
			if other.Prefix == r.Prefix {
				return nil, invalid(key+"prefix", "the routes %q and %q have the same prefix", other.Name, r.Name)
			}
		}
		routes = append(routes, r)
	}
	slices.SortStableFunc(routes, func(a, b *route) int { return cmp.Compare(len(b.Prefix), len(a.Prefix)) })
	return routes, nil
}

func (o Options) checkLimits() error {
	for _, limit := range []struct {
		key   string
		value int64
	}{
		{"recovery_timeout", int64(o.RecoveryTimeout)},
		{"stall_timeout", int64(o.StallTimeout)},
		{"keep_alive", int64(o.KeepAlive)},
		{"max_request_bytes", o.MaxRequestBytes},
		{"max_event_bytes", o.MaxEventBytes},
		{"max_hold_bytes", o.MaxHoldBytes},
		{"max_buffered_bytes", o.MaxBufferedBytes},
	} {
		if limit.value <= 0 {
			return invalid(limit.key, "must be more than 0")
		}
	}
	switch {
	case o.MaxRecoveryAttempts < 0:
		return invalid("max_recovery_attempts", "must be 0 or more")
	case o.ResponseTimeout < 0:
		return invalid("response_timeout", "must be 0s or more")
	case o.Hold < 0:
		return invalid("hold", "must be 0s or more")
	case !(o.DrillShare >= 0 && o.DrillShare <= 1):
		return invalid("drill_share", "must be from 0 to 1, such as 0.05 for one stream in twenty")
	}
	if err := recovery.CheckSchedule(o.MaxRecoveryAttempts, o.RecoveryTimeout); err != nil {
		return &OptionError{Key: "recovery_timeout", Err: err}
	}
	return nil
}

func (config Route) build(key string, dial upstream.Dialer) (*route, error) {
	protocols := Protocols()
	profiles := []Prefill{PrefillNever, PrefillAlways, PrefillVLLM, PrefillLlamaCpp, PrefillDeepSeek, PrefillMistral}
	switch {
	case !regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`).MatchString(config.Name):
		return nil, invalid(key+"name", "want 1 to 64 letters, digits, dots, dashes or underscores")
	case !regexp.MustCompile(`^(/[A-Za-z0-9._~-]+)*/?$`).MatchString(config.Prefix) || config.Prefix == "":
		return nil, invalid(key+"prefix", "want a plain path that starts with a slash, such as /openai")
	case strings.HasPrefix(config.Prefix+"/", controlPrefix):
		return nil, invalid(key+"prefix", "%s is the sidecar's own", controlPrefix)
	case config.Protocol != "" && !slices.Contains(protocols, config.Protocol):
		return nil, invalid(key+"protocol", "want one of %v", protocols)
	case config.Prefill != PrefillAuto && !slices.Contains(profiles, config.Prefill):
		return nil, invalid(key+"prefill", "want one of %v", profiles)
	}

	r := &route{Route: config}
	r.Prefix = strings.TrimSuffix(r.Prefix, "/")
	for i, u := range append([]Upstream{config.Upstream}, config.Fallbacks...) {
		at := key + "upstream."
		if i > 0 {
			at = fmt.Sprintf("%sfallbacks.%d.", key, i-1)
		}
		server, err := u.build(at, dial)
		if err != nil {
			return nil, err
		}
		r.add(u, server)
	}
	if config.AWSFollow {
		if len(r.targets) > 1 || r.targets[0].hostScope().Region == "" {
			return nil, invalid(key+"aws_follow", "want one of Bedrock's hosts as the upstream, and no fallbacks")
		}
		r.regions = &regions{dial: dial}
	}
	return r, nil
}

func (u Upstream) build(key string, dial upstream.Dialer) (*upstream.Server, error) {
	address, err := upstream.ParseURL(u.URL)
	if err != nil {
		return nil, &OptionError{Key: key + "url", Err: err}
	}
	var roots *x509.CertPool
	if u.CAFile != "" {
		if roots, err = upstream.LoadRoots(u.CAFile); err != nil {
			return nil, &OptionError{Key: key + "ca_file", Err: err}
		}
	}
	if u.KeyHeader != "" && !httpguts.ValidHeaderFieldName(u.KeyHeader) {
		return nil, invalid(key+"key_header", "want a header's name, such as Authorization")
	}
	if u.Key != "" && u.KeyFile != "" {
		return nil, &OptionError{Key: key + "key_file", Err: errors.New("the key cannot come from both a variable and a file")}
	}
	if _, err := u.key(); err != nil && u.KeyFile != "" {
		return nil, &OptionError{Key: key + "key_file", Err: err}
	} else if err != nil {
		return nil, &OptionError{Key: key + "key", Err: err}
	}
	if err := u.checkSigning(key, address.Host); err != nil {
		return nil, err
	}
	return upstream.New(address, roots, dial), nil
}
