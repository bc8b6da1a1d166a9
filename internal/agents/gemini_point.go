package agents

import (
	"cmp"
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const geminiURL = "GOOGLE_GEMINI_BASE_URL"

func geminiSettings(l *Launch) layers {
	system := cmp.Or(l.getenv("GEMINI_CLI_SYSTEM_SETTINGS_PATH"), "/etc/gemini-cli/settings.json")
	user := userFiles(fromJSON, filepath.Join(l.home(), "settings.json"))
	return slices.Concat(userFiles(fromJSON, system), workspaceFiles(fromJSON, user, []string{l.Dir}, ".gemini/settings.json"), user)
}

func pointGemini(_ context.Context, p *pointer) error {
	all := geminiSettings(p.Launch)
	p.variable = p.variables(p.dotenv())

	if p.getenv(geminiURL) == "" {
		if server := p.server(Gemini, p.variable(geminiURL)); server != "" {
			p.setenv(geminiURL, p.Via(Gemini, server))
		}
	}
	const vertexURL = "GOOGLE_VERTEX_BASE_URL"
	if server := p.server(Gemini, p.variable(vertexURL)); server != "" {
		p.setenv(vertexURL, p.Via(Gemini, server))
	}
	const loginURL = "CODE_ASSIST_ENDPOINT"
	p.directServer(loginURL, append(p.variable(loginURL), byUser("https://cloudcode-pa.googleapis.com")...), p.setenv)
	p.guardRegion("GOOGLE_CLOUD_LOCATION")
	// These move its own settings, and so could put the workspace's in their place.
	p.directVariable("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
	p.directVariable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
	p.directVariable("GEMINI_CLI_HOME")
	p.refuseFromWorkspace(all.anywhere("modelConfigs", "baseUrl"))
	p.proxy("HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy")

	login := cmp.Or(p.getenv("GEMINI_CLI_AUTH_OVERRIDE"), all.get("security.auth.selectedType").Str)
	on := func(name string) bool { return p.variable(name).first() == "true" }
	// Seeing a base URL, it would choose the kind of login "gateway", which it then refuses with exit code 41.
	switch {
	case login == "oauth-personal", login == "" && on("GOOGLE_GENAI_USE_GCA"):
		return nil // its calls go round the sidecar, from a sandbox too
	case login != "", on("GOOGLE_GENAI_USE_VERTEXAI"):
	case p.variable("GEMINI_API_KEY").first() != "":
		p.setenv("GEMINI_CLI_AUTH_OVERRIDE", "gemini-api-key")
	case on("CLOUD_SHELL"), on("GEMINI_CLI_USE_COMPUTE_ADC"):
		p.setenv("GEMINI_CLI_AUTH_OVERRIDE", "compute-default-credentials")
	}
	p.refuseContainer("GEMINI_SANDBOX", all)
	return nil
}

// dotenv returns the files of which Gemini CLI and Qwen Code load one: the project's nearest, or else the home's.
func (l *Launch) dotenv() layers {
	homes := []string{filepath.Join(l.home(), ".env"), l.path("~/" + l.agent.home + "/.env"), l.path("~/.env")}
	user := userFiles(fromDotenv, slices.DeleteFunc(homes, func(path string) bool { return !exists(path) })...)
	var found layers
	for _, dir := range upward(l.Dir) {
		own, plain := filepath.Join(dir, l.agent.home, ".env"), filepath.Join(dir, ".env")
		if user.include(own) || user.include(plain) {
			break
		}
		if exists(own) {
			found = append(found, workspaceFiles(fromDotenv, nil, []string{own}, "")...)
			break
		}
		// A setting has the plain ones skipped, so the search goes on.
		if len(found) == 0 {
			found = workspaceFiles(fromDotenv, nil, []string{plain}, "")
		}
	}
	if len(user) > 0 && len(found) > 0 {
		user[0].shadowedBy = found[0].file
	}
	return append(found, user[:min(len(user), 1)]...)
}

// variables is for an agent that takes from its files only those that its environment lacks.
func (l *Launch) variables(files layers) func(name string) choices {
	env := l.Env
	return func(name string) choices {
		if value, set := env.lookup(name); set {
			return byUser(value)
		}
		return files.at("env." + name)
	}
}

// refuseContainer stops a Gemini CLI or Qwen Code that would start itself again in one.
func (p *pointer) refuseContainer(variable string, all layers) {
	flag := ""
	if p.line.has("--no-sandbox") {
		flag = "false"
	} else if p.line.has("-s --sandbox") {
		flag = cmp.Or(p.line.value("-s --sandbox"), "true")
	}
	setting := all.get("tools.sandbox")
	if setting.Get("enabled").Bool() && setting.Get("command").Exists() {
		setting = setting.Get("command")
	} else if setting.IsObject() {
		setting = setting.Get("enabled")
	}
	kind := strings.ToLower(cmp.Or(p.variable(variable).first(), flag, setting.String()))
	native := kind == "sandbox-exec" || runtime.GOOS == "darwin" && listed("1 true", kind)
	if isOn(kind) && !native && p.getenv("SANDBOX") == "" {
		p.stop("its sandbox is a container, from which the sidecar cannot be reached; run the sidecar and the agent in one container, with the agent's own sandbox off")
	}
}
