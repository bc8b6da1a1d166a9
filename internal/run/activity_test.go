package run

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint/coordinator"
	"agent-sidecar/proxy"
)

const (
	safe    = coordinator.AgentSafe
	busy    = coordinator.AgentBusy
	unknown = coordinator.AgentUnknown
	gone    = coordinator.AgentGone
)

// agent is a way to tell a sidecar a story.
type agent struct{ *pod }

type agentTalk struct {
	*talk
	agent *agent
}

func (a *agent) talk(session, subagent, opening string) agentTalk {
	return agentTalk{newTalk(session, subagent, opening), a}
}

func (c agentTalk) ask() bool {
	c.agent.must(c.agent.ask(c.talk))
	return c.between
}

func (c agentTalk) call(id string, tools ...string) {
	var calls []proxy.ToolCall
	for _, name := range tools {
		calls = append(calls, proxy.ToolCall{ID: id, Name: name})
	}
	c.agent.must(c.agent.answer(c.talk, "", calls...))
}

func (c agentTalk) step(id string, tools ...string) {
	c.ask()
	c.call(id, tools...)
}

// use is a whole step, whose call has arguments and a result.
func (c agentTalk) use(id, tool, arguments, result string) {
	if c.last == nil {
		c.ask()
	}
	c.agent.must(c.agent.answer(c.talk, strconv.Quote(result), proxy.ToolCall{ID: id, Name: tool, Arguments: arguments}))
	c.ask()
}

func (a *agent) say(body string) {
	a.t.Helper()
	said, err := ParseSaid(strings.NewReader(body))
	a.must(err)
	a.Heard(said)
}

func (a *agent) hook(event string) {
	a.t.Helper()
	a.say(fmt.Sprintf(`{"session_id":"s","hook_event_name":%q,"prompt":"text","tool_input":{"command":"ls"}}`, event))
}

func (a *agent) is(want coordinator.AgentState) {
	a.t.Helper()
	if got := a.Activity(); got != want {
		a.t.Fatalf("the agent is %s, want %s", got, want)
	}
}

func (a *agent) has(want string) {
	a.t.Helper()
	steps := a.Steps(time.Now(), nil)
	got := fmt.Sprintf("held %v, running %v", [][2]int(steps.Held), steps.Running)
	if !steps.BusySince.IsZero() {
		got += ", busy"
	}
	if got != want {
		a.t.Fatalf("the steps are %s; want %s", got, want)
	}
}

func TestWhatTheAgentIsDoing(t *testing.T) {
	for name, story := range map[string]func(*agent){
		"busy from the release of tool calls until the next request": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.ask()
			a.is(safe)
			main.call("t1", "Bash")
			a.is(busy)
			main.ask()
			a.is(safe)
		},
		"a title with the same session id hides nothing": func(a *agent) {
			a.talk("s", "", "fix it").step("t1", "Bash")
			title := a.talk("s", "", "fix it")
			title.request.Side = true
			if title.ask() {
				a.t.Error("a title counted as a step")
			}
			a.talk("s", "", "is this command safe?").ask()
			a.is(busy)
		},
		"parallel conversations are each followed": func(a *agent) {
			one, two := a.talk("", "", "one"), a.talk("", "", "two")
			one.step("call_0", "Bash")
			two.step("call_0", "Bash")
			two.ask()
			a.is(busy)
			one.ask()
			a.is(safe)
		},
		"twins with no id and the same first message hide nothing": func(a *agent) {
			one, two := a.talk("", "", "same"), a.talk("", "", "same")
			two.ask()
			one.step("t1", "Bash")
			two.call("t2", "Bash")
			two.ask()
			a.is(busy)
			one.step("t3", "Bash")
			a.talk("", "", "same").ask()
			a.is(busy)
			one.ask()
			a.is(safe)
		},
		"calls without ids end when the history has grown": func(a *agent) {
			main := a.talk("", "", "fix it")
			main.step("", "run")
			main.ask()
			a.is(safe)
		},
		"a compacted history ends the step by its call id": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.step("t1", "Bash")
			main.request.Thread = "summary"
			main.ask()
			a.is(safe)
		},
		"an agent that restarts and asks the same again leaves nothing busy": func(a *agent) {
			a.talk("", "", "fix it").step("", "Bash")
			again := a.talk("", "", "fix it")
			again.ask()
			a.is(safe)
			again.call("", "Bash")
			a.is(busy)
			again.ask()
			a.is(safe)
		},
		"a late twin that was taken for a repeat is told apart at its next request": func(a *agent) {
			one, two := a.talk("", "", "same"), a.talk("", "", "same")
			one.step("t1", "Bash")
			two.step("t2", "Bash")
			one.ask()
			a.is(busy)
		},
		"a parent that only waits for its subagent is as quiet as the subagent": func(a *agent) {
			main, sub := a.talk("s", "", "fix it"), a.talk("s", "a1", "search")
			main.step("t1", "Task")
			a.is(busy)
			sub.ask()
			a.is(safe)
			sub.call("t2", "Bash")
			a.is(busy)
		},
		"a subagent does not hide its parent's own tool, even with its history": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.step("t1", "Task", "Bash")
			fork := a.talk("s", "a1", "fix it")
			fork.history = main.history
			fork.ask()
			a.is(busy)
		},
		"an abandoned conversation gives way to the others after ten minutes": func(a *agent) {
			a.talk("", "", "old").step("t1", "submit")
			time.Sleep(9 * time.Minute)
			a.talk("", "", "new").ask()
			a.is(busy)
			time.Sleep(time.Minute)
			a.talk("", "", "new").ask()
			a.is(unknown)
			a.has("held [], running [1]")
			time.Sleep(24 * time.Hour)
			a.is(safe)
		},
		"a lone tool is believed for an hour": func(a *agent) {
			a.talk("", "", "train").step("t1", "Bash")
			time.Sleep(59 * time.Minute)
			a.is(busy)
			time.Sleep(time.Minute)
			a.is(unknown)
		},
		"the agent's own word holds until its next": func(a *agent) {
			a.say(`{"state":"busy"}`)
			a.talk("s", "", "fix it").step("t1", "Bash")
			a.talk("s", "", "fix it").ask()
			a.is(busy)
			a.say(`{"state":"blocked"}`)
			a.is(safe)
			a.say(`{"state":"busy","conversation":"job"}`)
			a.say(`{"state":"idle","conversation":"another"}`)
			a.is(busy)
			a.say(`{"state":"done"}`)
			a.is(gone)
			a.talk("s2", "", "next").ask()
			a.is(safe)
		},
		"a turn with hooks": func(a *agent) {
			main := a.talk("s", "", "fix it")
			a.hook("SessionStart")
			a.hook("UserPromptSubmit")
			a.is(busy)
			main.ask()
			a.is(safe)
			main.call("t1", "Bash")
			a.hook("PreToolUse")
			a.hook("PermissionRequest")
			a.is(unknown) // no hook tells of the approval
			a.has("held [], running [1], busy")
			a.hook("PostToolUse")
			a.is(busy)
			main.step("t2", "Bash")
			a.hook("SomeNewEvent")
			a.is(busy)
			a.hook("Stop")
			a.is(safe)
			a.say(`{"session_id":"s","hook_event_name":"SessionEnd","reason":"clear"}`)
			a.is(safe)
			a.hook("SessionEnd")
			a.is(gone)
		},
		"the end of one turn says nothing of other sessions and subagents": func(a *agent) {
			a.talk("s", "a1", "search").step("t1", "Bash")
			a.hook("Stop")
			a.say(`{"type":"agent-turn-complete","thread-id":"title","input-messages":["text"]}`)
			a.is(busy)
			a.say(`{"session_id":"s","agent_id":"a1","hook_event_name":"SubagentStop"}`)
			a.is(safe)
			a.talk("other", "", "fix it").step("t2", "Bash")
			a.hook("SessionEnd")
			a.is(busy)
		},
		"a session that ends in the middle of a tool has left, but is not quiet": func(a *agent) {
			a.talk("s", "", "fix it").step("t1", "Bash")
			a.hook("PreToolUse")
			a.hook("SessionEnd")
			if a.is(busy); !a.Left() {
				a.t.Error("it has not left")
			}
			a.has("held [], running [1], busy")
			a.talk("s2", "", "next").ask()
			a.is(safe)
		},
		"a conversation that its server names after the first request is followed": func(a *agent) {
			main := a.talk("", "", "fix it")
			main.step("t1", "run")
			a.talk("another", "", "fix it, and more").ask()
			a.is(busy)
			main.request.Conversation = "assigned"
			main.ask()
			a.is(safe)
		},
		"a release can be taken back": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.step("")
			a.is(busy)
			main.last.Retract()
			a.is(safe)
		},
		"steps finish beside a long tool": func(a *agent) {
			long, quick := a.talk("one", "", "train"), a.talk("two", "", "edit")
			quick.step("t1", "Edit")
			long.step("t2", "Bash")
			quick.step("t3", "Edit")
			quick.ask()
			a.has("held [[1 1] [3 3]], running [2], busy")
			long.ask()
			a.has("held [[1 3]], running []")
		},
		"a parent that waits for its subagent is running, and not at work": func(a *agent) {
			a.talk("s", "", "fix it").step("t1", "Task")
			a.talk("s", "a1", "search").ask()
			a.has("held [], running [1]")
		},
		"a step is not held until its transcript can have been written": func(a *agent) {
			a.opts.TranscriptDelay = time.Second
			main := a.talk("s", "", "fix it")
			main.step("t1", "Bash")
			main.ask()
			a.has("held [], running [1]")
			time.Sleep(time.Second)
			a.has("held [[1 1]], running []")
		},
		"or has been seen to be": func(a *agent) {
			a.opts.TranscriptDelay = time.Second
			main := a.talk("s", "", "fix it")
			main.step("t1", "Bash")
			main.ask()
			_, transcribed := main.last.Results()
			transcribed()
			a.has("held [[1 1]], running []")
		},
		"a session that ends after its last tool has finished that step": func(a *agent) {
			a.talk("s", "", "fix it").step("t1", "Bash")
			a.hook("PostToolUse")
			a.hook("SessionEnd")
			a.is(gone)
			a.has("held [[1 1]], running []")
		},
		"after a restart nothing is known until each conversation speaks": func(a *agent) {
			one, two := a.talk("s", "", "one"), a.talk("", "", "two")
			one.step("t1", "Bash")
			one.step("t2", "Bash")
			two.step("", "Bash")
			a.pod = a.restart(Options{})
			one.ask()
			a.is(unknown)
			a.has("held [[1 2]], running [3], busy")
			two.ask()
			a.is(safe)
			two.call("", "Bash")
			a.has("held [[1 3]], running [4], busy")
		},
		"a restart with no open step is not quiet either": func(a *agent) {
			a.pod = a.restart(Options{})
			a.is(unknown)
			a.talk("s", "", "fix it").ask()
			a.is(safe)
		},
		"a command that Claude Code runs in the background counts until its notice": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.use("t1", "Bash", `{"command":"make","run_in_background":true}`, "started")
			a.is(unknown)
			a.has("held [[1 1]], running []")
			a.hook("Stop")
			a.is(unknown)
			main.history += "<task-id>b1</task-id><tool-use-id>t1</tool-use-id><status>completed</status>"
			main.ask()
			a.is(safe)
		},
		"or until it is stopped, and not at all if it was refused": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.use("t1", "Bash", `{"run_in_background":true}`, "denied")
			main.use("t2", "Agent", `{"run_in_background":true}`, "launched")
			main.use("t3", "Bash", `{"command":"grep run_in_background"}`, "nothing")
			a.is(safe)
			main.use("t4", "Bash", `{"command":"serve"}`, "Command did not complete within its 120s timeout and was moved to the background (ID: b7x). Output")
			a.is(unknown)
			main.use("t5", "TaskStop", `{"task_id":"b7x"}`, "Successfully stopped task: b7x")
			a.is(safe)
		},
		"a command that Codex returns from counts until its own exit": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.use("c1", "exec_command", `{"cmd":"make"}`, "Wall time: 10 seconds\nProcess running with session ID 42\nOutput:\n")
			main.use("c2", "exec_command", `{"cmd":"echo 42"}`, "Process exited with code 0\nOutput:\nProcess running with session ID 7")
			main.use("c3", "write_stdin", `{"session_id":42}`, "Process running with session ID 42\nOutput:\nProcess exited with code 0")
			a.is(unknown)
			main.use("c4", "write_stdin", `{"session_id":42}`, "Process exited with code 0\nOutput:\n")
			a.is(safe)
		},
		"also where Codex calls its tools from a script": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.use("c1", "exec", `"text(await tools.exec_command({cmd: 'make'}))"`, "Script completed\nOutput:\n"+`{"session_id":42,"output":""}`)
			a.is(unknown)
			main.use("c0", "exec", `"await tools.write_stdin({session_id: 42})"`, "Script completed\nOutput:\n")
			a.is(unknown)
			main.use("c2", "exec", `"text(await tools.write_stdin({session_id: 42}))"`, "Script completed\nOutput:\n"+`{"exit_code":0,"output":""}`)
			a.is(safe)
			main.use("c3", "exec", `"await long()"`, "Script running with cell ID 3\nOutput:\n")
			a.is(unknown)
			main.use("c4", "wait", `{"cell_id":"3"}`, "Script completed\nOutput:\n")
			a.is(safe)
		},
		"a background command outlasts a restart of the sidecar, but not its session": func(a *agent) {
			main := a.talk("s", "", "fix it")
			main.use("t1", "Bash", `{"run_in_background":true}`, "started")
			a.pod = a.restart(Options{})
			main.ask()
			a.is(unknown)
			a.hook("SessionEnd")
			a.is(gone)
		},
		"steps that are abandoned do not pile up": func(a *agent) {
			for i := range maxDoubted + 100 {
				a.talk(fmt.Sprint(i), "", "x").step("t", "Bash")
			}
			if steps := a.Steps(time.Now(), nil); len(steps.Held) != 0 {
				a.t.Errorf("steps %v count as finished, though they may be running", steps.Held)
			}
			time.Sleep(doubtAfter)
			for range 2 {
				a.talk("new", "", "x").ask()
			}
			if steps := a.Steps(time.Now(), nil); steps.Held.String() != "1-100" {
				a.t.Errorf("steps %v are taken to have ended", steps.Held)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, Options{}, func(p *pod) { story(&agent{p}) })
		})
	}
}

func TestParseSaidRefusesWithoutQuoting(t *testing.T) {
	for body, want := range map[string]string{
		``:                       "must be a JSON object",
		`secret`:                 "must be a JSON object",
		`["secret"]`:             "must be a JSON object",
		`{"prompt":"secret`:      "must be a JSON object",
		`{"state":"secret"}`:     `"state" must be "busy"`,
		`{"state":["secret"]}`:   `"state" must be a string`,
		`{"prompt":"a secret."}`: `"state" must be "busy"`,
		`{"state":"busy","conversation":"` + strings.Repeat("secret", 99) + `"}`: "over the limit",
	} {
		_, err := ParseSaid(strings.NewReader(body))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.40s: got %v, want %q", body, err, want)
		}
	}
}
