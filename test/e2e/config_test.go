package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestConfigCheckAndUsageErrors(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile(filepath.Join("..", "..", "configs", "sidecar.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		file, env, args string
		code            int
		want            string
	}{
		{string(sample), "", "config check c.yaml", 0, "http://127.0.0.1:7461/openai -> https://api.openai.com\n"},
		{"hold: 1s", "SIDECAR_HOLD=2s", "config check --config c.yaml", 0, `hold = "2s" (SIDECAR_HOLD)`},
		{"store: s3://bucket", "", "config check c.yaml", 0, "give --workspace"},
		{"", "", "config check --store s", 0, "warning: serve would not start: workspace: not set"},
		{"", "", "config check --store s3://b?regoin=eu-west-1", 2, `unknown query parameter "regoin"`},
		{"", "", "config check --store s3://b?region=x&ssetype=kms", 2, "sidecar: --store:"},
		{"", "", "config check --store s3://b", 0, "no region is set"},
		{"", "", "config check --store s --workspace c.yaml", 0, "is not a directory"},
		{"", "", "config check --store s --prepare-command no-such-program", 0, "is not on the PATH"},
		{"keep_last: 3", "", "config check c.yaml", 0, "c.yaml:1: keep_last: this has no effect"},
		{"", "", "config check --listen 127.0.0.1:7462", 2, "has the same port"},
		{"", "", "config check --log-file none/log", 0, "its directory does not exist"},
		{"", "SENTRY_DSN=sentry.example.com/1", "config check", 0, "SENTRY_DSN must look like"},
		{"", "", "config check --sentry-traces", 0, "needs SENTRY_DSN"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=collector:4318", "config check", 0, "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"},
		{"", "OTEL_TRACES_SAMPLER=sometimes", "config check", 0, "unsupported sampler"},
		{"", "SSL_CERT_FILE=c.yaml", "config check", 0, "has no PEM certificate"},
		{"", "HTTPS_PROXY=http://proxy:port", "config check", 0, "HTTPS_PROXY is not a URL"},
		{"", "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 SENTRY_DSN=http://k@127.0.0.1:1/1", "config check", 0, "The configuration is valid."},
		{"listen: :7461", "", "config check c.yaml", 0, "is not on loopback"},
		{"hld: 1s\n\nhold: soon", "", "config check c.yaml", 2, "did you mean \"hold\"?\nsidecar: c.yaml:3: hold:"},
		{"\nrecovery_timeout: 1s", "", "config check c.yaml", 2, "c.yaml:2: recovery_timeout: the wait before recovery attempt 3"},
		{"routes:\n- name: a\n  url: ftp://a", "", "config check c.yaml", 2, "c.yaml:3: routes.0.url:"},
		{"routes:\n- name: a\n  url: http://a\n  fallbacks:\n  - http://b\n  - c", "", "config check c.yaml", 2, "c.yaml:6: routes.0.fallbacks.1.url:"},
		{"routes:\n- url: http://a", "", "config check c.yaml", 2, "c.yaml:2: routes.0.name:"},
		{"", "", "config check --upstream localhost:8000", 2, "sidecar: --upstream:"},
		{"", "", "config check --upstream http://a --upstream-ca-file none.pem", 2, "sidecar: --upstream-ca-file:"},
		{"", "", "config check --upstream-prefill vllm", 2, "applies to --upstream"},
		{"", "SIDECAR_RUN_ID=$(POD_NAME)", "config check", 2, "sidecar: SIDECAR_RUN_ID:"},
		{"", "", "config check --store ftp://x", 2, "sidecar: --store:"},
		{"", "", "config check --store s3:/bucket", 2, "sidecar: --store:"},
		{"", "", "config check --workspace . --state-dir state", 2, "lies inside the workspace"},
		{"", "", "config check --store s --shutdown-delay 20s", 2, "--shutdown-delay: at most 15.333s fits"},
		{"", "", "serve --upstream http://127.0.0.1:1 --workspace w --store s --state-dir d", 2, "give --run-id, SIDECAR_RUN_ID"},
		{"", "", "serve --hld 1s", 2, "see 'sidecar serve --help'"},
		{"", "", "config chek", 2, `unknown command "chek"`},
		{"", "", "--help", 0, "Exit codes:"},
	} {
		cmd := binary.Command(t, strings.Fields(c.env), strings.Fields(c.args)...)
		cmd.Dir = t.TempDir()
		podWrite(t, filepath.Join(cmd.Dir, "c.yaml"), c.file)
		out, _ := cmd.CombinedOutput()
		if code := cmd.ProcessState.ExitCode(); code != c.code || !strings.Contains(string(out), c.want) {
			t.Errorf("%s: exit code %d, with:\n%s\nwant %d, with %q", c.args, code, out, c.code, c.want)
		}
	}
}

func TestConfigHealthTellsAliveFromReady(t *testing.T) {
	job := newPodJob(t).withHistory()
	job.breakStore()
	p := job.volumes().start()
	env := []string{"SIDECAR_ADMIN_LISTEN=" + strings.TrimPrefix(p.AdminURL, "http://127.0.0.1")}
	passes := func(args ...string) bool { return binary.Command(t, env, args...).Run() == nil }
	if !passes("health") || passes("health", "--ready") {
		t.Error("an unready sidecar is to be alive, and not ready")
	}
	if p.Kill(); passes("health") {
		t.Error("a dead sidecar passed")
	}
}
