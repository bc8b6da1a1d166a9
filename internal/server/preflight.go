package server

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/config"
	"agent-sidecar/proxy"
	"agent-sidecar/telemetry"
)

// Preflight is [Check], and also what only starting would show. What may differ
// where the sidecar is to run, such as a file or a variable, is a warning.
func Preflight(cfg *config.Config, environ []string) (proxy.Options, error) {
	options, err := Check(cfg, environ)
	if err != nil {
		return options, err
	}
	warn := func(err error) {
		if err != nil {
			cfg.Warnings = append(cfg.Warnings, err.Error())
		}
	}
	for _, problem := range telemetry.Check(telemetry.Options{SentryTraces: cfg.SentryTraces, TraceContent: cfg.TraceContent, SentryMonitor: cfg.SentryMonitor}) {
		warn(fmt.Errorf("serve would ignore a telemetry setting: %s", problem))
	}
	warn(checkRoots(config.Getenv(environ, "SSL_CERT_FILE")))
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"} {
		warn(checkEgressProxy(name, config.Getenv(environ, name)))
	}
	if info, err := os.Stat(filepath.Dir(cfg.LogFile)); err != nil || !info.IsDir() {
		warn(cfg.Invalid("log_file", errors.New("its directory does not exist here, so serve would not start")))
	}
	if sharePort(cfg.Listen, cfg.AdminListen) {
		err = cfg.Invalid("listen", fmt.Errorf("admin_listen, %s, has the same port", cfg.AdminListen))
	}
	if !cfg.Checkpoints() {
		for _, key := range cfg.ChangedCheckpointKeys() {
			warn(cfg.Invalid(key, errors.New("this has no effect, since checkpoints are off")))
		}
		return options, err
	}

	for _, key := range config.CheckpointKeys() {
		if missing := cfg.Require(key); missing != nil {
			warn(fmt.Errorf("serve would not start: %w", missing))
		}
	}
	for _, dir := range [][2]string{{"workspace", cfg.Workspace}, {"state_dir", cfg.StateDir}, {"store", strings.TrimPrefix(cfg.Store, "file://")}} {
		if info, err := os.Stat(dir[1]); err == nil && !info.IsDir() {
			warn(cfg.Invalid(dir[0], fmt.Errorf("%q is not a directory", dir[1])))
		}
	}
	if command := cfg.PrepareCommand; len(command) > 0 && !strings.Contains(command[0], "/") {
		if _, err := exec.LookPath(command[0]); err != nil {
			warn(cfg.Invalid("prepare_command", fmt.Errorf("%q is not on the PATH here", command[0])))
		}
	}
	if _, keyErr := cfg.StoreKeys(); errors.Is(keyErr, fs.ErrNotExist) || errors.Is(keyErr, fs.ErrPermission) {
		warn(fmt.Errorf("serve would not start: %w", keyErr))
	} else if keyErr != nil {
		err = errors.Join(err, keyErr)
	}
	switch storeErr := checkBucket(cfg.Store); {
	case storeErr == nil:
	case strings.Contains(storeErr.Error(), "AWS_REGION"):
		warn(fmt.Errorf("serve would not start: %w", cfg.Invalid("store", storeErr)))
	default:
		err = errors.Join(err, cfg.Invalid("store", storeErr))
	}
	return options, err
}

// checkBucket has the S3 driver read a store's URL. The other clouds' drivers look for credentials on the network as they open.
func checkBucket(location string) error {
	if !strings.HasPrefix(strings.ToLower(location), "s3:") {
		return nil
	}
	store, err := checkpoint.Open(context.Background(), location)
	if err != nil {
		return err
	}
	return store.Close()
}

// checkRoots finds what Go passes over in silence.
func checkRoots(file string) error {
	if file == "" {
		return nil
	}
	pem, err := os.ReadFile(file)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(pem) {
		err = fmt.Errorf("%s has no PEM certificate", file)
	}
	if err != nil {
		return fmt.Errorf("SSL_CERT_FILE would be ignored: %w", err)
	}
	return nil
}

func checkEgressProxy(name, value string) error {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	if _, err := url.Parse(value); err != nil { // its text can quote a password
		return fmt.Errorf("%s is not a URL, such as http://proxy:3128", name)
	}
	return nil
}

func sharePort(a, b string) bool {
	hostA, portA, _ := net.SplitHostPort(a)
	hostB, portB, _ := net.SplitHostPort(b)
	everywhere := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return portA == portB && portA != "0" && (hostA == hostB || everywhere(hostA) || everywhere(hostB))
}
