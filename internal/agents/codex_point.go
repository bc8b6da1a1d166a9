package agents

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"
)

const (
	chatGPT      = "https://chatgpt.com"
	codexBackend = "/backend-api/codex"
	// accountQuery allows for a login that has to be renewed first.
	accountQuery = 30 * time.Second
)

func fromTOML(text string) settings {
	var tree map[string]any
	if toml.Unmarshal([]byte(text), &tree) != nil {
		return ""
	}
	return fromTree(tree)
}

// codexSettings returns the overrides on the command line, and then the files.
func codexSettings(l *Launch) (all layers) {
	for _, override := range slices.Backward(l.line.all("-c --config")) {
		key, value, _ := strings.Cut(override.value(), "=")
		// What is not TOML is a string.
		all = append(all, layer{settings: cmp.Or(fromTOML(override.value()), fromTOML(key+"="+plainQuote(value)))})
	}
	user := userFiles(fromTOML, filepath.Join(l.home(), "config.toml"))
	project := workspaceFiles(fromTOML, append(userFiles(fromTOML, l.path("~/.codex/config.toml")), user...),
		projectDirs(cmp.Or(l.path(l.line.value("-C --cd")), l.Dir)), ".codex/config.toml")
	if l.line.has("--ignore-user-config") {
		user = nil
	}
	if profile := l.line.value("-p --profile"); profile != "" {
		user = append(userFiles(fromTOML, filepath.Join(l.home(), profile+".config.toml")), user...)
	}
	return slices.Concat(all, project, user, userFiles(fromTOML, "/etc/codex/config.toml"))
}

// setCodexConfig sets one of Codex's settings above all its files.
// Overrides on one side of a subcommand hide those on the other, so ours go with the user's.
func setCodexConfig(l *Launch, key, value string) {
	at := 0
	if given := l.line.all("-c --config"); len(given) > 0 {
		at = slices.Index(l.line, given[len(given)-1]) + 1
	}
	l.line = slices.Insert(l.line, at, &arg{flag: "-c", values: []string{key + "=" + value}})
}

// pointCodex overrides a setting, since Codex reads no base URL from the environment.
func pointCodex(ctx context.Context, p *pointer) error {
	p.cannotOverride = p.hidden
	all := codexSettings(p.Launch)
	pin := func(key, value string) { setCodexConfig(p.Launch, key, plainQuote(value)) }
	// Other hooks run only once the user has trusted them.
	if p.Hooks != "" && p.Mode == Interactive && !all.get("notify").Exists() {
		setCodexConfig(p.Launch, "notify", `["curl","-s","-m","2","--noproxy","*","-o","/dev/null",`+plainQuote(p.Hooks)+`,"--data-raw"]`)
	}

	providers := append(all.at("model_provider"), byUser("openai")...)
	provider := providers.own().first()
	if p.TrustWorkspace {
		provider = providers.first()
	}
	if providers[0].workspace {
		p.server(Other, all.at(codexServerKey(providers.first())))
		pin("model_provider", provider)
	}
	key, api := codexServerKey(provider), Other
	if provider == "openai" {
		api = OpenAI
	} else if defined := all.at("model_providers." + gjson.Escape(provider)); len(defined) > 0 && len(defined.own()) == 0 && p.TrustWorkspace {
		setCodexConfig(p.Launch, "model_providers."+provider, providerTable(defined[0].file, provider)) // Codex may skip the project's
	}
	server := p.server(api, all.at(key))
	backend := p.directServer("chatgpt_base_url", append(all.at("chatgpt_base_url"), byUser(chatGPT+"/backend-api")...), pin)
	p.refuseFromWorkspace(all.anywhere("profiles", "openai_base_url chatgpt_base_url"))
	if p.stopped() || p.line.has("--oss") {
		return nil
	}

	var account codexAccount
	if (api == OpenAI || all.get("model_providers."+gjson.Escape(provider)+".requires_openai_auth").Bool()) && mayUseChatGPT(p, all) {
		var err error
		if account, err = askCodexAccount(ctx, p, backend, all.at("cli_auth_credentials_store").own().first()); err != nil {
			p.stop("it did not tell where its ChatGPT workspace's requests must go (%v); try 'codex login status'", err)
			return nil
		}
	}
	switch {
	case account.chatGPT:
		pin(key, account.route(p, api, server, backend))
		setCodexConfig(p.Launch, "features.enable_request_compression", "false") // a continuation edits the request
	case server != "" || api == OpenAI:
		pin(key, p.Via(api, server))
	}
	return nil
}

func codexServerKey(provider string) string {
	if provider == "openai" {
		return "openai_base_url"
	}
	return "model_providers." + gjson.Escape(provider) + ".base_url"
}

// providerTable returns a file's definition of a provider as one TOML value.
func providerTable(file, provider string) string {
	var config struct {
		Providers map[string]map[string]any `toml:"model_providers"`
	}
	var text strings.Builder
	_ = toml.Unmarshal([]byte(readText(file)), &config) // it has been read before
	_ = toml.NewEncoder(&text).SetTablesInline(true).Encode(map[string]map[string]any{"t": config.Providers[provider]})
	return strings.TrimSpace(strings.TrimPrefix(text.String(), "t = "))
}

func mayUseChatGPT(p *pointer, all layers) bool {
	if p.hidden || p.Mode != Interactive && p.getenv("CODEX_API_KEY") != "" {
		return false
	}
	login := readSettings(filepath.Join(p.home(), "auth.json"))
	return login.get("tokens").IsObject() && login.get("auth_mode").Str != "apikey" ||
		login == "" && listed("keyring auto", all.get("cli_auth_credentials_store").Str)
}

// codexAccount is Codex's login. A ChatGPT workspace may have its requests sent to another origin, or marked for a region.
type codexAccount struct {
	chatGPT        bool
	origin, region string
}

// route does what Codex does only while its base URL has the backend's origin.
func (a codexAccount) route(p *pointer, api API, server, backend string) string {
	bound := server == "" || listed(originOf(backend)+" "+a.origin, originOf(server))
	if server = cmp.Or(strings.TrimRight(server, "/"), chatGPT+codexBackend); !bound {
		return p.Via(api, server)
	}
	routed := cmp.Or(a.origin, originOf(server)) + strings.TrimPrefix(server, originOf(server))
	// It knows its own backend by this ending too, which must so stay in the base URL.
	root := strings.TrimSuffix(routed, codexBackend)
	if p.Fixed(api) {
		root = routed
	}
	base := p.Via(api, root) + routed[len(root):]
	if a.region != "" && base != routed && !p.AddHeader(base, "X-OpenAI-Account-Routing-Override", a.region) {
		p.stop("its ChatGPT workspace has its requests marked for the region %q, which this sidecar cannot do", a.region)
	}
	return base
}

func originOf(server string) string {
	u, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

// askCodexAccount asks Codex's own server, which can reach the keyring and renew a login.
func askCodexAccount(ctx context.Context, p *pointer, backend, store string) (codexAccount, error) {
	ctx, cancel := context.WithTimeout(ctx, accountQuery)
	defer cancel()
	cmd, err := p.helper(ctx, "app-server", "-c", "chatgpt_base_url="+plainQuote(backend),
		"-c", "cli_auth_credentials_store="+plainQuote(cmp.Or(store, "file")), "-c", "features.plugins=false", "-c", "features.apps=false")
	if err != nil {
		return codexAccount{}, err
	}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return codexAccount{}, err
	}
	// It exits at the end of its input.
	hangUp := func() { _, _ = in.Close(), out.Close() }
	context.AfterFunc(ctx, hangUp)
	defer func() {
		hangUp()
		_ = cmd.Wait()
	}()
	_, _ = io.WriteString(in, `{"id":1,"method":"initialize","params":{"clientInfo":{"name":"agent-sidecar","version":"1"},"capabilities":{"experimentalApi":true}}}
{"id":2,"method":"account/read","params":{}}
`) // a failure shows as no answer
	for lines := bufio.NewScanner(out); lines.Scan(); {
		switch reply := gjson.Parse(lines.Text()); {
		case reply.Get("error").Exists():
			return codexAccount{}, errors.New(reply.Get("error.message").Str)
		case reply.Get("id").Int() == 2:
			routing := reply.Get("result.workspaceRouting")
			return codexAccount{
				chatGPT: reply.Get("result.account.type").Str == "chatgpt",
				origin:  routing.Get("backendOrigin").Str,
				region:  strings.TrimPrefix(routing.Get("accountRoutingOverride").Str, "NO_CONSTRAINT"),
			}, nil
		}
	}
	return codexAccount{}, cmp.Or(ctx.Err(), errors.New("'codex app-server' ended with no answer"))
}
