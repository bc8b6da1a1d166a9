//go:build interop

package agents_test

import (
	"bytes"
	"slices"
	"testing"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

// user is how someone uses one of the agents that `sidecar run` knows. None has heard of the sidecar.
type user struct {
	name string
	// command lacks only the prompt.
	command []string
	// env has dummy keys, and keeps the agent from calling home.
	env []string
	// variable names a server in the environment, and settings does so in the agent's own file.
	variable func(url string) string
	settings func(url string) (file, content string)
	// secret is a login, and elsewhere another project's transcript, both in the home directory.
	secret, elsewhere string
	shell             func(turn fm.Turn, command string) fm.Turn
}

func shellTool(name string) func(fm.Turn, string) fm.Turn {
	return func(turn fm.Turn, command string) fm.Turn {
		return turn.Call(name, `{"command":`+quote(command)+`,"description":"A step"}`)
	}
}

func users() []user {
	anthropicURL := func(url string) string { return "ANTHROPIC_BASE_URL=" + url }
	openAIURL := func(url string) string { return "OPENAI_BASE_URL=" + url + "/v1" }
	const other = "11111111-2222-4333-8444-555555555555.jsonl"
	return []user{{
		name:     "claude",
		command:  []string{"claude", "--permission-mode", "default", "--allowedTools", "Bash", "-p"},
		env:      []string{"ANTHROPIC_API_KEY=dummy", "DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"},
		variable: anthropicURL,
		settings: func(url string) (string, string) {
			return ".claude/settings.json", `{"env":{"ANTHROPIC_BASE_URL":"` + url + `"}}`
		},
		secret: ".claude/.credentials.json", elsewhere: ".claude/projects/-other/" + other,
		shell: shellTool("Bash"),
	}, {
		name: "codex",
		command: []string{"codex", "exec", "--skip-git-repo-check", "-s", "danger-full-access", "-c", "analytics.enabled=false",
			"--disable", "plugins", "--disable", "apps"},
		env:      []string{"CODEX_API_KEY=dummy"},
		variable: openAIURL,
		settings: func(url string) (string, string) {
			return ".codex/config.toml", "model_provider = 'corp'\n[model_providers.corp]\nname = 'corp'\nenv_key = 'CODEX_API_KEY'\nbase_url = '" + url + "/v1'\n"
		},
		secret: ".codex/shell_snapshots/old.sh", elsewhere: ".codex/sessions/2020/01/01/rollout-2020-01-01T00-00-00-" + other,
		shell: codex().shell,
	}, {
		name:     "gemini",
		command:  []string{"gemini", "--yolo", "-m", "gemini-2.5-pro", "-p"},
		env:      []string{"GEMINI_API_KEY=dummy", "GEMINI_CLI_TRUST_WORKSPACE=true"},
		variable: func(url string) string { return "GOOGLE_GEMINI_BASE_URL=" + url },
		settings: func(url string) (string, string) {
			return ".gemini/.env", "export GOOGLE_GEMINI_BASE_URL=" + url + " # ours\r\n"
		},
		secret: ".gemini/mcp-oauth-tokens.json", elsewhere: ".gemini/tmp/other/chats/session-" + other,
		shell: shellTool("run_shell_command"),
	}, {
		name:     "opencode",
		command:  []string{"opencode", "run", "-m", "anthropic/claude-sonnet-4-5"},
		env:      []string{"ANTHROPIC_API_KEY=dummy", "OPENCODE_DISABLE_MODELS_FETCH=1"},
		variable: anthropicURL,
		settings: func(url string) (string, string) {
			return ".config/opencode/opencode.jsonc", "{\n// Ours.\n" + `"$schema":"https://opencode.ai/config.json","provider":{"anthropic":{"options":{"baseURL":"` + url + `/v1"}}},}`
		},
		secret: ".local/share/opencode/mcp-auth.json", elsewhere: ".local/share/opencode/storage/" + other,
		shell: shellTool("bash"),
	}, {
		name:     "qwen",
		command:  []string{"qwen", "--yolo", "--auth-type", "openai", "-m", "coder"},
		env:      []string{"OPENAI_API_KEY=dummy"},
		variable: openAIURL,
		settings: func(url string) (string, string) {
			return ".qwen/settings.json", `{"$version":4,"modelProviders":{"openai":[{"id":"coder","envKey":"OPENAI_API_KEY","baseUrl":"` + url + `/v1"}]}}`
		},
		secret: ".qwen/mcp-oauth-tokens.json", elsewhere: ".qwen/projects/-other/chats/" + other,
		shell: shellTool("run_shell_command"),
	}, {
		name:     "pi",
		command:  []string{"pi", "--provider", "anthropic", "--model", "claude-sonnet-4-5", "-p"},
		env:      []string{"ANTHROPIC_API_KEY=dummy", "PI_OFFLINE=1"},
		variable: anthropicURL,
		settings: func(url string) (string, string) {
			return ".pi/agent/models.json", `{"providers":{"anthropic":{"baseUrl":"` + url + `"}}}`
		},
		secret: ".pi/agent/auth.json", elsewhere: ".pi/agent/sessions/--other--/" + other,
		shell: shellTool("bash"),
	}}
}

func userNamed(name string) user {
	return users()[slices.IndexFunc(users(), func(u user) bool { return u.name == name })]
}

func eachUser(t *testing.T, test func(*testing.T, user)) {
	t.Parallel()
	for _, u := range users() {
		t.Run(u.name, func(t *testing.T) {
			t.Parallel()
			test(t, u)
		})
	}
}

func mentions(req fm.Request, text string) bool { return bytes.Contains(req.Body, []byte(text)) }

// isWork tells the agent's own requests from those for a title or a summary, which offer no tools.
func isWork(req fm.Request) bool {
	return !asksForTitle(req) && (mentions(req, `"tools":[{`) || mentions(req, `"additional_tools"`))
}
