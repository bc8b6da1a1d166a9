package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"agent-sidecar/internal/testkit/sidecartest"
)

// Each peer buffers nothing in either direction, keeps its upstream
// connections alive, writes no access log, and may use every core.
const (
	nginxConfig = `daemon off;
worker_processes auto;
worker_rlimit_nofile 10000;
pid nginx.pid;
events { worker_connections 4500; }
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	client_max_body_size 64m;
	client_body_buffer_size 256k;
	keepalive_requests 1000000;
	upstream model { server UPSTREAM; keepalive 256; }
	server {
		listen LISTEN;
		location / {
			proxy_pass http://model;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_buffering off;
			proxy_request_buffering off;
		}
	}
}
`
	haproxyConfig = `global
	maxconn 4500
defaults
	mode http
	option http-no-delay
	http-reuse always
	timeout connect 10s
	timeout client 5m
	timeout server 5m
listen model
	bind LISTEN
	server model UPSTREAM
`
	caddyConfig = `{
	"admin": {"disabled": true, "config": {"persist": false}},
	"apps": {"http": {"servers": {"model": {
		"listen": ["LISTEN"],
		"automatic_https": {"disable": true},
		"enable_full_duplex": true,
		"routes": [{"handle": [{
			"handler": "reverse_proxy",
			"upstreams": [{"dial": "UPSTREAM"}],
			"flush_interval": -1,
			"transport": {"protocol": "http", "compression": false, "keep_alive": {"enabled": true, "max_idle_conns_per_host": 256}}
		}]}]
	}}}}
}
`
	// Retries and a fallback, as the reliability page of LiteLLM's manual sets them. Cooldowns are
	// off, since one fault would else count against the next.
	litellmConfig = `model_list:
  - {model_name: ` + modelName + `, litellm_params: {model: MODEL, api_base: "http://UPSTREAMBASE", api_key: none}}
  - {model_name: spare, litellm_params: {model: MODEL, api_base: "http://UPSTREAMBASE", api_key: none}}
litellm_settings:
  num_retries: 3
  fallbacks: [{` + modelName + `: [spare]}]
router_settings:
  disable_cooldowns: true
`
)

// clientKey is a dummy. LiteLLM does not start without one.
const clientKey = "sk-bench-0f3a9c1e7b5d2468ace013579bdf8642"

// peer is something to put between the agent and the model.
type peer struct {
	name, version string
	program       string // empty for a direct connection
	// Words in capitals stand for a site's values in args and in config, which is saved under the name in file.
	args, env                []string
	config, file             string
	sidecar, traces, journal bool
}

// findPeers locates each peer's program, and builds the sidecar into dir if it is among them.
func findPeers(names []string, dir string) ([]peer, error) {
	var peers []peer
	var built sidecartest.Binary
	for _, name := range names {
		p := peer{name: name, program: name, file: "config"}
		versionArg := "version"
		switch build, with, _ := strings.Cut(name, "+"); {
		case name == "direct":
			peers = append(peers, peer{name: name})
			continue
		case name == "nginx":
			p.args, p.config, versionArg = []string{"-p", ".", "-e", "stderr", "-c", "config"}, nginxConfig, "-v"
		case name == "haproxy":
			p.args, p.config, versionArg = []string{"-db", "-f", "config"}, haproxyConfig, "-v"
		case name == "caddy":
			p.args, p.config = []string{"run", "--config", "config"}, caddyConfig
		case name == "litellm":
			p.args, p.config, versionArg = []string{"--config", "config.yaml", "--host", "127.0.0.1", "--port", "PORT"}, litellmConfig, "--version"
			p.file = "config.yaml"
			// Without the first it fetches a price list.
			p.env = []string{"LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_LOG=ERROR", "LITELLM_MODE=PRODUCTION", "LITELLM_MASTER_KEY=" + clientKey}
		case (build == "sidecar" || strings.Contains(build, "/")) && slices.Contains([]string{"", "traces", "journal"}, with):
			var err error
			if build != "sidecar" {
				p.program, err = filepath.Abs(build)
			} else if p.program = string(built); built == "" {
				built, err = sidecartest.Build(dir)
				p.program = string(built)
			}
			if err != nil {
				return nil, err
			}
			p.sidecar, p.traces, p.journal = true, with == "traces", with == "journal"
			p.args = []string{"serve", "--listen", "LISTEN", "--admin-listen", "127.0.0.1:0", "--upstream", "http://UPSTREAM"}
		default:
			return nil, fmt.Errorf("no peer is named %q; there are direct, nginx, haproxy, caddy, litellm, sidecar, sidecar+traces and sidecar+journal", name)
		}
		version := exec.Command(p.program, versionArg)
		version.Env = append([]string{"HOME=" + dir}, p.env...)
		out, err := version.CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%w; install %s, or leave it out of -peers", err, name)
		}
		p.version = regexp.MustCompile(`devel|\bv?\d+\.\d+\.\d+[\w.+-]*`).FindString(string(out))
		peers = append(peers, p)
	}
	return peers, nil
}
