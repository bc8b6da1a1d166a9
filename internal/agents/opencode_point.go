package agents

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const opencodeInline = "OPENCODE_CONFIG_CONTENT"

var opencodeReference = regexp.MustCompile(`\{(env|file):([^}]+)\}`)

// opencodeFormat replaces references before it parses, as opencode does. Those to files start from dir.
func opencodeFormat(l *Launch, dir string) format {
	return func(text string) settings {
		return fromJSON(opencodeReference.ReplaceAllStringFunc(text, func(reference string) string {
			match := opencodeReference.FindStringSubmatch(reference)
			value, path := l.getenv(match[2]), match[2]
			if match[1] == "file" {
				if filepath.IsLocal(path) && !strings.HasPrefix(path, "~/") || strings.HasPrefix(path, "..") {
					path = filepath.Join(dir, path)
				}
				value = strings.TrimSpace(readText(l.path(path)))
			}
			quoted := quote(value)
			return quoted[1 : len(quoted)-1]
		}))
	}
}

func opencodeSettings(l *Launch) layers {
	in := func(dir string, more ...string) (all layers) {
		for _, name := range append([]string{"opencode.jsonc", "opencode.json"}, more...) {
			all = append(all, userFiles(opencodeFormat(l, dir), filepath.Join(dir, name))...)
		}
		return all
	}
	above := layers{{settings: opencodeFormat(l, l.Dir)(l.getenv(opencodeInline))}}
	if dir := l.getenv("OPENCODE_CONFIG_DIR"); dir != "" {
		above = append(above, in(l.path(dir))...)
	}
	above = append(above, in(l.path("~/.opencode"))...)
	named := l.path(l.getenv("OPENCODE_CONFIG"))
	below := append(userFiles(opencodeFormat(l, filepath.Dir(named)), named),
		in(l.dir("XDG_CONFIG_HOME/opencode", "~/.config/opencode"), "config.json")...)

	start := l.line.value("--dir")
	if words := l.line.plain(); len(words) == 1 && l.Mode == Interactive && !words.starts("run") {
		start = words[0].value()
	}
	var project layers
	for _, dir := range upward(cmp.Or(l.path(start), l.Dir)) {
		for _, dir := range []string{filepath.Join(dir, ".opencode"), dir} {
			project = append(project, workspaceFiles(opencodeFormat(l, dir), slices.Concat(above, below), []string{dir}, "opencode.jsonc", "opencode.json")...)
		}
		if exists(filepath.Join(dir, ".git")) {
			break
		}
	}
	return slices.Concat(above, project, below)
}

// opencodePointer adds to the settings in a variable, which beat those in files.
type opencodePointer struct {
	*pointer
	all               layers
	inline, catalogue settings
	// models are those that the settings choose, as PROVIDER/ID. The first is "" if opencode is to choose.
	models []string
}

func pointOpencode(_ context.Context, p *pointer) error {
	o := opencodePointer{pointer: p, all: opencodeSettings(p.Launch)}
	var ok bool
	if o.inline, ok = parseSettings(cmp.Or(p.getenv(opencodeInline), "{}")); !ok {
		return errors.New(opencodeInline + " is not a JSON object")
	}
	o.catalogue = settings(readText(filepath.Join(p.dir("XDG_CACHE_HOME/opencode", "~/.cache/opencode"), "models.json")))
	o.models = []string{cmp.Or(p.line.value("-m --model"), o.all.get("model").Str), o.all.get("small_model").Str}
	// An organisation's settings, which it fetches at each start, may name the server that a key is for.
	managed := readSettings(filepath.Join(p.home(), "auth.json")).get(`@values.#(type=="wellknown")`).Exists()
	for _, name := range o.providers() {
		if api, _ := apiOf(name, ""); !managed || p.Fixed(api) || len(o.all.anywhere("provider."+gjson.Escape(name), "baseURL api")) > 0 {
			o.pointProvider(name)
		}
	}
	p.refuseFromWorkspace(o.all.anywhere("provider", "endpoint resourceName enterpriseUrl instanceUrl"))
	p.refuseFromWorkspace(o.all.anywhere("providers", "url baseURL endpoint")) // the next form of its settings
	p.setenv(opencodeInline, string(o.inline))
	return nil
}

// providers returns only those that are in use, since naming one turns it on.
func (o *opencodePointer) providers() []string {
	names := o.all.names("provider")
	if provider, _, named := strings.Cut(o.models[0], "/"); named {
		names = append(names, provider)
	}
	// With no model named, it picks one from the providers in its settings, if there are any.
	// So others may be added only if it has none, or has no choice to make.
	if len(names) == 0 || o.models[0] != "" {
		names = append(names, userFiles(fromJSON, filepath.Join(o.home(), "auth.json")).names("@this")...)
		for _, name := range slices.AppendSeq([]string{"anthropic", "openai", "google"}, maps.Keys(builtInServers)) {
			if o.getenv(strings.ToUpper(name)+"_API_KEY") != "" || name == "google" && o.getenv("GEMINI_API_KEY")+o.getenv("GOOGLE_GENERATIVE_AI_API_KEY") != "" {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// at leaves out what names no server, such as "{env:ANTHROPIC_BASE_URL}/v1" with that variable unset.
func (o *opencodePointer) at(path string) choices {
	return slices.DeleteFunc(o.all.at(path), func(c choice) bool { return strings.HasPrefix(c.value, "/") && !strings.HasPrefix(c.value, "//") })
}

// pointProvider follows its order: the provider's baseURL, a model's own server, and the provider's.
func (o *opencodePointer) pointProvider(name string) {
	key, listing := "provider."+gjson.Escape(name), o.catalogue.get(gjson.Escape(name))
	api, version := apiOf(name, "/v1")
	var usual choices
	if base := o.getenv(anthropicURL); api == Anthropic && strings.HasSuffix(strings.TrimRight(base, "/"), version) {
		usual = byUser(base) // written for opencode, which adds no version
	} else if api == Other {
		usual = byUser(cmp.Or(listing.Get("api").Str, builtInServers[name]))
	}
	point := func(path string, named choices) {
		server := o.server(api, named)
		// One with ${NAME} in it is for opencode to complete.
		if api == Other && server == "" || strings.Contains(server, "{") && !o.Fixed(api) {
			return
		}
		base := o.withVersion(api, server, version)
		if strings.HasSuffix(path, ".api") {
			base = o.showingUpstream(base)
		}
		o.inline = o.inline.set(path, base)
	}

	base, shared := o.at(key+".options.baseURL"), append(o.at(key+".api"), usual...)
	ids := o.all.names(key + ".models")
	for _, model := range o.models {
		if id, ok := strings.CutPrefix(model, name+"/"); ok {
			ids = append(ids, id)
		}
	}
	own := func(id string) (path string, named choices) {
		path = ".models." + escapeKey(id) + ".provider.api"
		return key + path, append(o.at(key+".models."+gjson.Escape(id)+".provider.api"), byUser(listing.Get("models."+gjson.Escape(id)+".provider.api").Str)...)
	}
	separate := slices.ContainsFunc(ids, func(id string) bool { _, named := own(id); return len(named) > 0 })
	if len(base.own()) > 0 || len(base) > 0 && (o.TrustWorkspace || o.Fixed(api)) || !separate {
		point(key+".options.baseURL", append(base, shared...))
		return
	}
	o.server(api, append(base, shared...))
	for _, id := range ids {
		path, named := own(id)
		point(path, append(named, shared...))
	}
}

// escapeKey makes a name that may be a number stand for a member, and not for an index.
func escapeKey(name string) string { return ":" + gjson.Escape(name) }
