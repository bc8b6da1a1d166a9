package agents

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"
)

// qwenLogin is one of the kinds of login whose server can be named.
type qwenLogin struct {
	name     string
	api      API
	variable string
	// implied are the variables that together choose it, if nothing else does.
	implied []string
}

var qwenLogins = []qwenLogin{
	{"openai", OpenAI, "OPENAI_BASE_URL", []string{"OPENAI_API_KEY", "OPENAI_MODEL", "OPENAI_BASE_URL"}},
	{"gemini", Gemini, geminiURL, []string{"GEMINI_API_KEY", "GEMINI_MODEL"}},
	{"vertex-ai", Gemini, "GOOGLE_VERTEX_BASE_URL", []string{"GOOGLE_API_KEY", "GOOGLE_MODEL"}},
	{"anthropic", Anthropic, anthropicURL, []string{"ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", anthropicURL}},
}

func qwenSystemFile(l *Launch) string {
	return cmp.Or(l.getenv("QWEN_CODE_SYSTEM_SETTINGS_PATH"), "/etc/qwen-code/settings.json")
}

// qwenDefaultsFile is beside the system's, unless a variable moves it.
func qwenDefaultsFile(l *Launch) string {
	return cmp.Or(l.getenv("QWEN_CODE_SYSTEM_DEFAULTS_PATH"), filepath.Join(filepath.Dir(qwenSystemFile(l)), "system-defaults.json"))
}

func qwenSettings(l *Launch) layers {
	user := userFiles(fromJSON, filepath.Join(l.home(), "settings.json"), qwenDefaultsFile(l))
	project := workspaceFiles(fromJSON, user, []string{l.Dir}, ".qwen/settings.json")
	if len(project) > 0 && project[0].settings == "" {
		// It puts this copy in place of a file that it cannot read.
		project = workspaceFiles(fromJSON, nil, []string{l.Dir}, ".qwen/settings.json.orig")
	}
	return slices.Concat(userFiles(fromJSON, qwenSystemFile(l)), project, user)
}

// qwenPointer edits a copy of the system's file: the only one that beats the others, and that a variable can name.
type qwenPointer struct {
	*pointer
	all    layers
	system settings
}

func pointQwen(_ context.Context, p *pointer) error {
	system := readSettings(qwenSystemFile(p.Launch))
	q := qwenPointer{pointer: p, system: system}
	bare := p.line.has("--bare") || isOn(p.getenv("QWEN_CODE_SIMPLE"))
	if !bare {
		q.all = qwenSettings(p.Launch)
		q.variable = p.variables(append(p.dotenv(), q.all...))
	}
	// These move its own settings, and so could put the workspace's in their place.
	p.directVariable("QWEN_CODE_SYSTEM_SETTINGS_PATH")
	p.directVariable("QWEN_CODE_SYSTEM_DEFAULTS_PATH")
	logins := q.logins()
	for _, login := range qwenLogins {
		ownServer := q.pointModels(login)
		// It never reads the variables of a kind of login that it does not use.
		if len(logins) == 0 || slices.Contains(logins, login.name) {
			q.pointDefault(login, ownServer, len(logins) > 0)
		}
	}
	p.guardRegion("GOOGLE_CLOUD_LOCATION")
	p.refuseContainer("QWEN_SANDBOX", q.all)

	// It starts itself again, and reports that process's kill as an error of its own. Only settings for Node.js need that.
	inFile := func(name string) bool { return p.getenv(name) == "" && len(q.variable(name)) > 0 }
	if p.Mode == Headless && !q.all.get("advanced.autoConfigureMemory").Bool() && !inFile("NODE_OPTIONS") && !inFile("NODE_EXTRA_CA_CERTS") {
		p.setenv("QWEN_CODE_NO_RELAUNCH", "true")
	}

	// It sends loopback calls to its proxy too, whatever NO_PROXY says.
	if proxy := q.ownProxy(); proxy != "" && !p.stopped() {
		tunnel, err := openTunnel(p.URL, proxy)
		if err != nil {
			return fmt.Errorf("qwen's proxy: %w", err)
		}
		// The file is preferred, since the URL may hold a password.
		if q.system = q.system.set("proxy", tunnel); bare || p.line.has("--proxy") {
			p.line.drop("--proxy")
			p.line.add("--proxy", tunnel)
		}
	}
	if q.system == system {
		return nil
	}
	file, err := p.writeScratch("qwen-settings.json", string(q.system))
	p.setenv("QWEN_CODE_SYSTEM_DEFAULTS_PATH", qwenDefaultsFile(p.Launch))
	p.setenv("QWEN_CODE_SYSTEM_SETTINGS_PATH", file)
	return err
}

// logins returns the kinds that it may start with. None means that it will ask.
func (q *qwenPointer) logins() (names []string) {
	if flag := q.line.value("--auth-type"); flag != "" {
		return []string{flag}
	}
	for _, c := range q.all.at("security.auth.selectedType") {
		if names = append(names, c.value); !c.workspace {
			return names
		}
	}
	for _, login := range qwenLogins {
		if !slices.ContainsFunc(login.implied, func(name string) bool { return len(q.variable(name)) == 0 }) {
			if len(names) == 0 && login.api != OpenAI && q.getenv("QWEN_OAUTH") == "" {
				q.line.add("--auth-type", login.name) // the sidecar's variables might imply another
			}
			return append(names, login.name)
		}
	}
	return names
}

// expanded replaces $NAME. A value that a workspace file has a part in becomes that file's.
func (q *qwenPointer) expanded(cs choices) choices {
	for i := range cs {
		cs[i].value = os.Expand(cs[i].value, func(name string) string {
			variable := q.variable(name)
			if len(variable) > 0 && !cs[i].workspace {
				cs[i].layer = variable[0].layer
			}
			return variable.first()
		})
	}
	return slices.DeleteFunc(cs, func(c choice) bool { return c.value == "" })
}

// pointModels is for the models that have a server of their own. It reports whether the user has chosen such a one.
func (q *qwenPointer) pointModels(login qwenLogin) (chosen bool) {
	path := "modelProviders." + login.name
	lists := q.all.at(path)
	if len(lists) == 0 {
		return false
	}
	names := append(byUser(q.line.value("-m --model")), q.all.at("model.name")...)
	names = append(names, q.variable(login.implied[1])...)
	for i, model := range gjson.Parse(lists[0].value).Array() {
		named := q.expanded(layers{lists[0].layer}.at(fmt.Sprintf("%s.%d.baseUrl", path, i)))
		if len(named) == 0 {
			continue
		}
		// The workspace may repeat a server that the user's own list has.
		repeated := slices.DeleteFunc(q.all.anywhere(path, "baseUrl").own(), func(c choice) bool { return !sameServer(c.value, named.first()) })
		server := cmp.Or(q.server(login.api, append(named, repeated...)), named.first())
		selected := model.Get("id").Str == names.first()
		chosen = chosen || selected && !names[0].workspace && !lists[0].workspace
		if !q.system.get(path).Exists() {
			q.system = q.system.setRaw(path, lists[0].value)
		}
		q.system = q.system.set(fmt.Sprintf("%s.%d.baseUrl", path, i), q.route(login, server, selected, model.Get("generationConfig")))
	}
	return chosen
}

// pointDefault follows its order for other models: the flag, the variable, and then the setting.
func (q *qwenPointer) pointDefault(login qwenLogin, outranked, selected bool) {
	flag := byUser(q.line.value("--openai-base-url"))
	named := slices.Concat(q.variable(login.variable), q.expanded(q.all.at("security.auth.baseUrl")))
	if selected && login.api == OpenAI {
		named = append(named, byUser("https://dashscope.aliyuncs.com/compatible-mode/v1")...) // its default, which is not the SDK's
	}
	if outranked || len(flag) > 0 {
		named = slices.DeleteFunc(named.own(), func(c choice) bool { return c.shadowedBy != "" })
	}
	server, options := q.server(login.api, named), q.all.get("model.generationConfig")
	if server == "" && login.name == "vertex-ai" {
		return
	}
	if server == q.getenv(login.variable) && login.name != "vertex-ai" {
		server = "" // the usual route leads there
	}
	base := q.route(login, server, selected && !outranked && len(flag) == 0, options)
	q.setenv(login.variable, base)
	switch {
	case !selected && login.api != OpenAI:
	case len(flag) > 0:
		q.line.drop("--openai-base-url")
		q.line.add("--openai-base-url", q.route(login, flag.first(), !outranked, options))
	case login.api == Gemini && len(q.all.at("security.auth.baseUrl")) > 0:
		// For Google's the setting comes first.
		q.system = q.system.set("security.auth.baseUrl", q.Via(Gemini, q.server(Gemini, q.expanded(q.all.at("security.auth.baseUrl")))))
	}
}

var (
	miniMax  = regexp.MustCompile(`\.(minimaxi\.com|minimax\.io)$`)
	deepSeek = regexp.MustCompile(`(^|\.)api\.deepseek\.com$`)
)

// route returns a server's base URL on the sidecar. Qwen Code knows two providers only by the host that it connects to.
func (q *qwenPointer) route(login qwenLogin, server string, selected bool, options gjson.Result) string {
	base := q.Via(login.api, server)
	if login.api != OpenAI {
		return base
	}
	var lost string
	switch host := hostOf(q.Upstream(base)); {
	case miniMax.MatchString(host):
		lost = "take MiniMax's thinking for its answer; use MiniMax's Anthropic endpoint"
	case deepSeek.MatchString(host) && options.Get("reasoning").Exists():
		lost = "not put its setting 'reasoning' in DeepSeek's terms; set reasoning_effort or thinking in extra_body instead"
	default:
		return q.showingUpstream(base)
	}
	if selected {
		q.stop("behind the sidecar it would %s", lost)
	}
	return cmp.Or(server, base)
}

func (q *qwenPointer) ownProxy() string {
	named := append(byUser(q.line.value("--proxy")), q.expanded(q.all.at("proxy"))...)
	if proxy := q.directServer("proxy", named, func(key, value string) { q.system = q.system.set(key, value) }); proxy != "" {
		q.UseProxy(proxy, "")
		return proxy
	}
	return q.proxy("HTTPS_PROXY https_proxy HTTP_PROXY http_proxy")
}
