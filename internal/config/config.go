// Package config merges the sidecar's settings. Flags beat SIDECAR_* variables,
// which beat the YAML file, and every error says where the value came from.
package config

import (
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/checkpoint/maintain"
	"agent-sidecar/proxy"
)

// The values of filled_workspace and damaged_checkpoint.
const (
	refuse          = "refuse"
	FilledMoveAside = "move-aside"
	DamagedUseOlder = "use-older"
)

// Config holds every setting. Start from [Default] or [Loader.Load].
type Config struct {
	Listen, AdminListen string
	ShutdownTimeout     time.Duration
	ShutdownDelay       time.Duration

	LogFormat     string // "json" or "text"
	LogLevel      slog.Level
	LogFile       string
	SentryTraces  bool
	SentryMonitor string
	// TraceContent is nil for "auto".
	TraceContent *bool
	// AwaitScrape is nil for "auto".
	AwaitScrape *bool

	// Upstream, if its URL is set, takes every path in place of Routes.
	Upstream Route
	// Routes are those of the file. Without any, Proxy.Routes stand.
	Routes []Route
	// AgentAWS, which is no setting, is set where the agent's AWS credentials are the sidecar's too.
	AgentAWS *proxy.AWSCredentials
	// AgentEgress, which is none either, is set where the agent has a proxy.
	AgentEgress func(*url.URL) (*url.URL, error)
	// KeyScope is for the routes that have none of their own.
	KeyScope      string
	ShutdownRoute bool
	// Proxy holds the limits and timeouts. Use [Config.ProxyOptions] to get the routes too.
	Proxy proxy.Options

	Workspace, Store, RunID, StateDir string

	CheckpointInterval time.Duration
	StepCheckpoints    bool
	ChangeHints        bool
	TranscriptDelay    time.Duration
	FilledWorkspace    string
	DamagedCheckpoint  string
	From               string // RUN or RUN@STEP
	Include, Exclude   []string
	ExcludeGitignored  bool
	ExtraRoots         []string
	InstallWrapper     bool
	DeclarationsFile   string
	DeclareCredentials bool
	PrepareCommand     []string
	MaxCheckpointBytes int64
	MaxSpoolBytes      int64
	KeepLast           int
	KeepHourly         int
	StoreKeyFile       string
	StoreRecipients    []string

	Run Run
	// KeepEveryStep, which is no setting, overrides those two.
	KeepEveryStep bool

	// Warnings are about input that was ignored.
	Warnings []string
	// origins maps a key, such as "routes.0.url", to where it was set.
	origins map[string]string
	// routeKeys are the names of the variables with routeKeyPrefix that are set.
	routeKeys []string
}

// Default returns the documented defaults.
func Default() Config {
	return Config{
		Listen:             "127.0.0.1:7461",
		AdminListen:        ":7462",
		ShutdownTimeout:    25 * time.Second,
		KeyScope:           keyForModels,
		LogFormat:          "json",
		Proxy:              proxy.DefaultOptions(),
		CheckpointInterval: 5 * time.Minute,
		StepCheckpoints:    true,
		ChangeHints:        true,
		TranscriptDelay:    250 * time.Millisecond, // Claude Code writes up to 100 ms after its request
		FilledWorkspace:    refuse,
		DamagedCheckpoint:  refuse,
		MaxCheckpointBytes: checkpoint.DefaultMaxSize,
		MaxSpoolBytes:      checkpoint.DefaultSpoolSize,
		KeepLast:           maintain.DefaultKeepLast,
		KeepHourly:         int(maintain.DefaultKeepHourly / time.Hour),
		Run:                Run{MaxWait: time.Hour, MaxRestarts: 3, MaxIdle: 15 * time.Minute, OnLoop: loopWarn},
	}
}

// Error is a setting that cannot be used.
type Error struct {
	// Origin is "FILE:LINE", a flag or a variable; it is empty for a default.
	Origin string
	Key    string
	Err    error
}

func (e *Error) Error() string {
	switch {
	case e.Origin == "":
		return fmt.Sprintf("%s: %v", e.Key, e.Err)
	case e.Key == "" || e.Origin == "--"+flagName(e.Key) || e.Origin == envName(e.Key):
		return fmt.Sprintf("%s: %v", e.Origin, e.Err)
	}
	return fmt.Sprintf("%s: %s: %v", e.Origin, e.Key, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// IsSet reports whether the user gave the key a value.
func (c *Config) IsSet(key string) bool { return c.origins[key] != "" }

// Invalid returns an [*Error] that blames the place where key, or else the nearest key around it, was set.
func (c *Config) Invalid(key string, err error) error {
	for k := key; ; {
		if origin, ok := c.origins[k]; ok {
			return &Error{Origin: origin, Key: key, Err: err}
		}
		dot := strings.LastIndexByte(k, '.')
		if dot < 0 {
			return &Error{Key: key, Err: err}
		}
		k = k[:dot]
	}
}

// Require returns an [*Error] for the first of the keys that has no value.
func (c *Config) Require(keys ...string) error {
	for _, key := range keys {
		if s, _ := find(c.settings(), key); s.value.String() == "" {
			return &Error{Key: key, Err: fmt.Errorf("not set; give --%s, %s or %q in the configuration file", flagName(key), envName(key), key)}
		}
	}
	return nil
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }

func envName(key string) string { return envPrefix + strings.ToUpper(key) }

// Changes describes each top-level setting that the user gave, and where.
// URLs are left to the caller, since they can hold secrets.
func (c *Config) Changes() []string {
	var lines []string
	for _, s := range c.settings() {
		if c.IsSet(s.key) && s.key != "upstream" && s.key != "store" {
			lines = append(lines, fmt.Sprintf("%s = %q (%s)", s.key, s.value, c.origins[s.key]))
		}
	}
	return lines
}

// LocalURL returns the URL by which this machine reaches a listen address.
func LocalURL(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}
