//go:build interop

package agents_test

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	fm "agent-sidecar/internal/testkit/fakemodel"
)

// An ending is a proper way for an agent to end. None may be resumed, or given another code.
type ending struct {
	agent, name string
	// flags come before the prompt, and files go in the home directory.
	flags []string
	files map[string]string
	// second is the model's turn after one step. By default it answers.
	second fm.Turn
	state  string
	code   int
}

const (
	schema  = `{"type":"object","properties":{"cents":{"type":"number"}},"required":["cents"]}`
	subtask = "Count the cents by yourself."
)

func delegate(tool, more string) fm.Turn {
	return fm.Call(tool, `{"description":"Count","prompt":"`+subtask+`",`+more+`}`)
}

func endings() (all []ending) {
	refusal := fm.Say("").Rewrite(strings.NewReplacer(`"end_turn"`, `"refusal"`, `"stop"`, `"content_filter"`, `"STOP"`, `"SAFETY"`).Replace)
	again := func(agent string) fm.Turn { return userNamed(agent).shell(fm.Turn{}, stepCommand(2)) }
	for _, u := range users() {
		all = append(all, ending{agent: u.name, name: "answer", second: fm.Say(conclusion), state: "finished"})
	}
	return append(all, []ending{
		{agent: "claude", name: "turns", flags: []string{"--max-turns", "1"}, second: again("claude"), state: "failed", code: 1},
		{agent: "claude", name: "budget", flags: []string{"--max-budget-usd", "0.0000001"}, second: again("claude"), state: "failed", code: 1},
		{agent: "gemini", name: "turns", files: map[string]string{".gemini/settings.json": `{"model":{"maxSessionTurns":1}}`}, second: again("gemini"), state: "failed", code: 53},
		{agent: "qwen", name: "turns", flags: []string{"--max-session-turns", "1"}, second: again("qwen"), state: "failed", code: 53},
		{agent: "opencode", name: "turns", files: map[string]string{".config/opencode/opencode.json": `{"agent":{"build":{"steps":2}}}`},
			second: fm.Say(strings.Repeat(conclusion, 30)), // it goes on from a long prefill
			state:  "finished",
		},

		{agent: "claude", name: "schema", flags: []string{"--json-schema", schema}, second: fm.Call("StructuredOutput", `{"cents":1}`), state: "finished"},
		{agent: "qwen", name: "schema", flags: []string{"--json-schema", schema}, second: fm.Call("structured_output", `{"cents":1}`), state: "finished"},
		{agent: "codex", name: "schema", flags: []string{"--output-schema", "HOME/schema"}, files: map[string]string{"schema": schema}, second: fm.Say(`{"cents":1}`), state: "finished"},

		{agent: "pi", name: "tool", files: map[string]string{".pi/agent/extensions/end.ts": `export default (pi) => pi.registerTool({
			name: "submit", label: "Submit", description: "Ends the task", parameters: {type: "object", properties: {}},
			execute: async () => ({content: [{type: "text", text: "Submitted"}], details: {}, terminate: true})})`}, second: fm.Call("submit", "{}"), state: "finished"},
		{agent: "claude", name: "hook", files: map[string]string{".claude/settings.json": stopHook("PostToolUse")}, second: again("claude"), state: "finished"},
		{agent: "claude", name: "early hook", files: map[string]string{".claude/settings.json": stopHook("PreToolUse")}, second: again("claude"), state: "finished"},
		{agent: "gemini", name: "hook", files: map[string]string{".gemini/settings.json": stopHook("AfterTool")}, second: again("gemini"), state: "finished"},
		{agent: "gemini", name: "early hook", files: map[string]string{".gemini/settings.json": stopHook("BeforeTool")}, second: again("gemini"), state: "finished"},

		{agent: "claude", name: "refusal", second: refusal, state: "failed", code: 1},
		{agent: "codex", name: "refusal", second: fm.Say("I cannot help with that."), state: "finished"},
		{agent: "gemini", name: "refusal", second: refusal, state: "finished"},
		{agent: "opencode", name: "refusal", second: refusal, state: "failed", code: 1},
		{agent: "qwen", name: "refusal", second: refusal, state: "failed", code: 1},
		{agent: "pi", name: "refusal", second: refusal, state: "failed", code: 1},

		{agent: "claude", name: "subagent", flags: []string{"--allowedTools", "Agent", "--verbose"}, second: delegate("Agent", `"subagent_type":"general-purpose","run_in_background":true`), state: "finished"},
		{agent: "opencode", name: "subagent", second: delegate("task", `"subagent_type":"general"`), state: "finished"},
		{agent: "qwen", name: "subagent", second: delegate("agent", `"subagent_type":"general-purpose","run_in_background":true`), state: "finished"},
		{agent: "gemini", name: "subagent", second: delegate("invoke_agent", `"agent_name":"generalist"`), state: "finished"},

		{agent: "claude", name: "background", second: fm.Call("Bash", `{"command":"sleep 45","run_in_background":true}`), state: "finished"},
		{agent: "codex", name: "background", second: fm.Call("exec", `text(await tools.exec_command({cmd: "sleep 600", login: false, yield_time_ms: 250}))`), state: "finished"},
		{agent: "gemini", name: "background", second: fm.Call("run_shell_command", `{"command":"sleep 600","is_background":true}`), state: "finished"},
		{agent: "qwen", name: "background", second: fm.Call("run_shell_command", `{"command":"tail -f /dev/null","is_background":true}`), state: "finished"},
	}...)
}

func stopHook(event string) string {
	return `{"hooks":{"` + event + `":[{"hooks":[{"type":"command","command":"echo '{\"continue\":false,\"stopReason\":\"Enough\"}'"}]}]}}`
}

func TestProperEndingsAreLeftAlone(t *testing.T) {
	t.Parallel()
	for _, e := range endings() {
		t.Run(e.agent+"/"+e.name, func(t *testing.T) {
			t.Parallel()
			slowUnless(t, e.agent == "claude" && (e.name == "schema" || e.name == "hook"))
			u, p := userNamed(e.agent), newPod(t)
			model := newScript(t, func(req fm.Request, try int) fm.Turn {
				sub := mentions(req, subtask) && !mentions(req, prompt)
				switch {
				case sub && mentions(req, `"complete_task"`):
					return fm.Call("complete_task", `{"result":{"response":"One cent."}}`)
				case sub && req.Steps() == 0:
					return u.shell(fm.Turn{}, "echo one; sleep 1")
				case sub:
					return fm.Say("One cent.")
				case stepsDone(req) == 0:
					return u.shell(fm.Turn{}, stepCommand(1))
				case stepsDone(req) == 1 && (try == 0 || e.name == "refusal"):
					return e.second
				}
				return fm.Say(conclusion)
			})
			p.env = with(u.env, u.variable(model.url))
			for name, content := range e.files {
				p.write(name, content)
			}
			flags := slices.Clone(e.flags)
			for i := range flags {
				flags[i] = strings.Replace(flags[i], "HOME", p.home, 1)
			}
			// Flags go first, since the command's last may take the prompt.
			at := slices.IndexFunc(u.command, func(word string) bool { return word[0] == '-' })
			var own []string
			if e.agent == "claude" && e.name == "background" { // it waits for the command, in silence
				own = []string{"--max-idle", "30s"}
			}
			v := p.supervise(own, slices.Concat(u.command[:at], flags, u.command[at:], []string{prompt}))
			if len(v.Restarts) > 0 || v.State != e.state || v.code != e.code || v.Cause == "hung" {
				t.Errorf("got %+v, want %s with code %d", v, e.state, e.code)
			}
			if e.name == "subagent" && !slices.ContainsFunc(model.take(t), func(req fm.Request) bool { return !mentions(req, prompt) }) {
				t.Error("no subagent made a call")
			}
		})
	}
}

func TestAPromptOnStandardInputIsAnsweredOnce(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		slow(t)
		p, store := newPod(t), t.TempDir()
		model := newScript(t, func(fm.Request, int) fm.Turn { return fm.Say(conclusion) })
		p.env = with(u.env, u.variable(model.url))
		agent := slices.DeleteFunc(slices.Clone(u.command), func(word string) bool { return word == "-p" && u.name == "gemini" })
		output, err := p.run(t.Context(), with([]string{"sh", "-c", `echo "$0" | "$@"`, prompt}, p.supervised(store, nil, agent)...)...)
		if v := p.verdict(store, output, err); len(v.Restarts) > 0 || v.State != "finished" || v.code != 0 || !mentions(model.take(t)[0], prompt) {
			t.Errorf("got %+v", v)
		}
	})
}

func TestCtrlCStopsARun(t *testing.T) {
	eachUser(t, func(t *testing.T, u user) {
		slow(t)
		p, store := newPod(t), t.TempDir()
		model := newScript(t, func(fm.Request, int) fm.Turn { return u.shell(fm.Turn{}, "echo in >tool; tail -f /dev/null") })
		p.env = with(u.env, u.variable(model.url))
		cmd := p.command(t.Context(), p.supervised(store, nil, with(u.command, prompt))...)
		terminal, err := pty.StartWithAttrs(cmd, nil, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL, Setsid: true, Setctty: true})
		check(t, err)
		defer terminal.Close()
		screen := make(chan string)
		go func() {
			var shown bytes.Buffer
			_, _ = io.Copy(&shown, terminal)
			screen <- shown.String()
		}()
		await(t, "the tool", func() bool { return p.read("tool") != "" })
		_, err = terminal.WriteString("\x03")
		check(t, err)
		err = cmd.Wait()
		v := p.verdict(store, <-screen, err)
		if t.Log("exit code", v.code); len(v.Restarts) > 0 || v.State != "stopped" || v.code == 11 || v.code == 137 {
			t.Errorf("got %+v", v)
		}
	})
}
