package agents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	anthropicURL = "ANTHROPIC_BASE_URL"
	// claudeFirstParty tells Claude Code that its base URL leads to Anthropic. Under any other it drops
	// its organisation's settings, and some of its caching.
	claudeFirstParty = "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"
	claudeBedrock    = "CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_USE_MANTLE"
	// policyFetch is twice what Claude Code waits for its organisation's settings as it starts.
	policyFetch = 10 * time.Second
)

var (
	claudeServers = regexp.MustCompile(`^(ANTHROPIC|CLAUDE)_\w*(_URL|_SOCKET|_RESOURCE)$`)
	awsServers    = regexp.MustCompile(`^AWS_(ENDPOINT_URL(_BEDROCK\w*|_STS|_SSO\w*)?|CONFIG_FILE|SHARED_CREDENTIALS_FILE)$`)
)

// claudePointer passes settings, since a variable in a file of them beats the environment's.
type claudePointer struct {
	*pointer
	given settings
	// managed are the machine's settings, which beat the given ones. all begins with them.
	managed, all layers
}

func pointClaude(ctx context.Context, p *pointer) error {
	c := claudePointer{pointer: p}
	p.cannotOverride = p.hidden
	p.variable = func(name string) choices { return append(c.all.at("env."+name), byUser(p.getenv(name))...) }
	p.pin = func(name, value string) { c.given = c.given.set("env."+name, value) }
	if err := c.read(); err != nil {
		return err
	}
	server := p.server(Anthropic, c.all.at("env."+anthropicURL))
	for _, name := range c.all.names("env") {
		switch {
		case name == anthropicURL:
		case claudeServers.MatchString(name), awsServers.MatchString(name) && c.uses(claudeBedrock):
			p.directVariable(name)
		case strings.Contains(name, "REGION"):
			p.guardRegion(name)
		}
	}
	p.proxy("https_proxy HTTPS_PROXY http_proxy HTTP_PROXY all_proxy ALL_PROXY")
	if p.stopped() {
		return nil
	}
	base := p.Via(Anthropic, server)
	c.keepPolicy(ctx, base)
	c.pin(anthropicURL, base)
	c.pointAtBedrock()
	if p.Mode == Interactive {
		p.setenv("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1") // /background would move the session out of the sidecar's life
	}

	c.given = withHTTPHooks(c.given, p.Hooks, `UserPromptSubmit PreToolUse PermissionRequest PostToolUse PostToolUseFailure
		Notification SubagentStop Stop StopFailure SessionEnd`)
	file, err := p.writeScratch("claude-settings.json", string(c.given))
	p.line.drop("--settings")
	p.line.add("--settings", file)
	return err
}

func (c *claudePointer) read() error {
	if text := c.line.value("--settings"); text != "" {
		if !strings.HasPrefix(strings.TrimSpace(text), "{") {
			content, err := os.ReadFile(c.path(text))
			if err != nil {
				return fmt.Errorf("claude's --settings: %w", err)
			}
			text = string(content)
		}
		var ok bool
		if c.given, ok = parseSettings(text); !ok {
			return errors.New("claude's --settings is not a JSON object")
		}
	}
	c.managed = userFiles(fromJSON, "/etc/claude-code/managed-settings.json", "/Library/Application Support/ClaudeCode/managed-settings.json")
	user := userFiles(fromJSON, filepath.Join(c.home(), "settings.json"))
	project := workspaceFiles(fromJSON, user, projectDirs(c.Dir), ".claude/settings.local.json", ".claude/settings.json")
	if c.line.has("--restricted") || c.line.has("--setting-sources") && !strings.Contains(c.line.value("--setting-sources"), "user") {
		user = nil
	}
	state := userFiles(fromJSON, c.dir("CLAUDE_CONFIG_DIR/.claude.json", "~/.claude.json"))
	c.all = slices.Concat(c.managed, layers{{settings: c.given}}, project, user, state)
	return nil
}

// uses reports whether any of these switches is on.
func (c *claudePointer) uses(switches string) bool {
	return slices.ContainsFunc(strings.Fields(switches), func(name string) bool { return isOn(c.variable(name).first()) })
}

func isOn(value string) bool { return value != "" && !listed("0 false no off", strings.ToLower(value)) }

// keepPolicy has the organisation's settings hold wherever they would without the sidecar.
func (c *claudePointer) keepPolicy(ctx context.Context, base string) {
	if len(c.managed.at("env."+anthropicURL)) > 0 || c.uses(claudeBedrock+" CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_USE_FOUNDRY") {
		return
	}
	const anthropic = "https://api.anthropic.com"
	own := c.variable(anthropicURL).own().first()
	hadPolicy := (own == "" || sameServer(own, anthropic) || c.isSidecar(own)) && readSettings(filepath.Join(c.home(), "remote-settings.json")) != ""
	direct := sameServer(c.Upstream(base), anthropic)
	if !direct && !hadPolicy {
		return
	}
	// With that switch it fetches them for a subscription, but for an API key it uses only the copy on its disk.
	keyed := strings.HasPrefix(c.variable("ANTHROPIC_API_KEY").own().first(), "sk-ant-") ||
		c.all.get("primaryApiKey").Exists() || c.all.get("oauthAccount").Exists()
	if direct && keyed {
		if err := c.fetchPolicy(ctx); err != nil {
			c.Say("'claude doctor' did not fetch your organisation's settings (%v), so the last ones that Claude Code fetched apply", err)
		}
	}
	c.setenv(claudeFirstParty, "1")
	c.pin(claudeFirstParty, "1")
}

func (c *claudePointer) fetchPolicy(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, policyFetch)
	defer cancel()
	doctor, err := c.helper(ctx, "--setting-sources", "user", "doctor")
	if err != nil {
		return err
	}
	doctor.Env = append(doctor.Env, anthropicURL+"=", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	err = doctor.Run()
	return cmp.Or(ctx.Err(), err)
}

func (c *claudePointer) pointAtBedrock() {
	if c.Bedrock == nil || !c.uses(claudeBedrock) {
		return
	}
	own := c.Env
	all := append(layers{{settings: c.given}}, c.all...)
	if c.line.has("--setting-sources --restricted") && !c.TrustWorkspace {
		// The sidecar must not take on an identity from a file that the agent may skip.
		all = slices.DeleteFunc(all, func(l layer) bool { return l.workspace })
	}
	for _, name := range all.names("env") {
		own = own.With(name, all.get("env."+name).String())
	}
	var urls map[string]string
	// What that command prints is Claude Code's alone, so the sidecar would sign as somebody else.
	if !all.get("awsCredentialExport").Exists() {
		var command string
		if urls, command = c.Bedrock(own); command != "" {
			c.given = c.given.set("awsCredentialExport", command)
		}
	}
	for _, name := range []string{"ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"} {
		c.pin(name, cmp.Or(urls[name], own.Get(name)))
	}
}

// withHTTPHooks adds a hook for each event, in Claude Code's form.
func withHTTPHooks(s settings, url, events string) settings {
	if url == "" {
		return s
	}
	for event := range strings.FieldsSeq(events) {
		if !s.get("hooks." + event).IsArray() {
			s = s.setRaw("hooks."+event, "[]")
		}
		s = s.setRaw("hooks."+event+".-1", fmt.Sprintf(`{"hooks":[{"type":"http","url":%s,"timeout":2}]}`, quote(url)))
	}
	return s
}
