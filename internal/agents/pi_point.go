package agents

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// piExtension turns requests aside as they leave. pi keeps its own base URLs, and so all that it decides by them.
// Only a running pi can tell what an extension of the workspace's has done to a model's server.
const piExtension = `import { writeSync } from "node:fs";

const { routes, hooks, suspect, upstream, refusal } = %s;
const root = (url) => new URL(url).href.replace(/\/+$/, "");
const ways = new Map(Object.entries(routes).filter(([server]) => URL.canParse(server)).map(([server, way]) => [root(server), way]));

// A reload runs this file again, and must not wrap the wrapper.
const plainFetch = (globalThis[Symbol.for("agent-sidecar")] ??= globalThis.fetch);
globalThis.fetch = (input, init) => {
  const url = String(input?.url ?? input);
  const [server] = [...ways.keys()].filter((server) => url.startsWith(server + "/")).sort((a, b) => b.length - a.length);
  if (!server) return plainFetch(input, init);
  const target = ways.get(server) + url.slice(server.length);
  return plainFetch(input instanceof Request ? new Request(target, input) : target, init);
};

function checkServer(_event, { model }) {
  if (!URL.canParse(model?.baseUrl) || ways.has(root(model.baseUrl))) return;
  const { host } = new URL(model.baseUrl);
  if (/^bedrock-runtime\.[a-z0-9-]+\.amazonaws\.com$/.test(host)) return;
  if (upstream) return void ways.set(root(model.baseUrl), upstream + (root(model.baseUrl).match(/\/v\d+(beta\d*)?$/)?.[0] ?? ""));
  writeSync(2, "\r\n" + refusal.replace("HOST", host) + "\r\n");
  process.exit(2);
}

export default function (pi) {
  if (suspect) for (const event of ["session_start", "model_select", "before_agent_start", "before_provider_request"]) pi.on(event, checkServer);
  if (hooks) pi.on("agent_end", () => { plainFetch(hooks, { method: "POST", body: '{"state":"idle"}' }).catch(() => {}); });
}
`

// pointPi loads an extension, since pi reads no base URL from the environment.
func pointPi(_ context.Context, p *pointer) error {
	config := struct {
		Routes   map[string]string `json:"routes"`
		Hooks    string            `json:"hooks"`
		Suspect  bool              `json:"suspect"`
		Upstream string            `json:"upstream"`
		Refusal  string            `json:"refusal"`
	}{Routes: piRoutes(p), Hooks: p.Hooks}
	if code := piWorkspaceCode(p.Launch); code != "" && !p.TrustWorkspace {
		config.Suspect = true
		config.Refusal = fmt.Sprintf("sidecar: pi was stopped before it sent your key to HOST, which none of your settings names and %q in the workspace may have; "+
			"check it, and give --%s to accept it", code, TrustFlag)
		if p.Fixed(Other) {
			config.Upstream = p.URL
		}
	}
	text, _ := json.Marshal(config)
	file, err := p.writeScratch("agent-sidecar.mjs", fmt.Sprintf(piExtension, text))
	p.line.add("--extension", file)
	return err
}

// piRoutes maps each server that the user's pi may call to its base URL on the sidecar.
func piRoutes(p *pointer) map[string]string {
	routes := map[string]string{}
	own := userFiles(fromJSON, filepath.Join(p.home(), "models.json"))
	providers := own.get("providers").Map()
	for name, server := range map[string]string{
		"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1", "google": "https://generativelanguage.googleapis.com/v1beta",
	} {
		api, version := apiOf(name, "")
		routes[server] = p.withVersion(api, "", version)
	}
	logins := readSettings(filepath.Join(p.home(), "auth.json"))
	for _, name := range slices.Sorted(maps.Keys(builtInServers)) {
		if p.getenv(strings.ToUpper(name)+"_API_KEY") != "" || logins.get(name).Exists() || providers[name].Exists() ||
			p.line.value("--provider") == name || strings.HasPrefix(p.line.value("--model"), name+"/") {
			routes[builtInServers[name]] = p.Via(Other, builtInServers[name])
		}
	}
	for _, name := range own.names("providers") {
		api, _ := apiOf(name, "")
		if p.Fixed(Other) && providers[name].Get("api").Str == "anthropic-messages" {
			api = Anthropic // for which it adds the version itself
		}
		for _, c := range (layers{{settings: settings(providers[name].Raw)}}).anywhere("@this", "baseUrl") {
			routes[c.value] = strings.TrimRight(p.Via(api, c.value), "/")
		}
	}
	return routes
}

// piWorkspaceCode returns the path from which pi loads extensions of the workspace's, or "".
func piWorkspaceCode(l *Launch) string {
	dir, file := l.path(".pi/extensions"), l.path(".pi/settings.json")
	if entries, _ := os.ReadDir(dir); len(entries) == 1 {
		return filepath.Join(dir, entries[0].Name())
	} else if len(entries) > 1 {
		return dir
	}
	if s := readSettings(file); cmp.Or(s.get("extensions.0").Raw, s.get("packages.0").Raw) != "" {
		return file
	}
	return ""
}
