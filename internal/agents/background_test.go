package agents

import (
	"strconv"
	"testing"
)

func TestOnlyACallsOwnArgumentsAskForTheBackground(t *testing.T) {
	for _, c := range []struct {
		tool, arguments string
		starts          bool
		command         string
	}{
		{"Bash", `{"command":"grep run_in_background x","run_in_background": true}`, true, ""},
		{"run_shell_command", `{"command":"serve","is_background":"true"}`, true, ""},
		{"TaskStop", `{"task_id":"b7"}`, false, "task_id=b7"},
		{"write_stdin", `{"session_id":42}`, false, "session_id=42"},
		{"exec", `text(await tools.write_stdin({chars: "", "session_id": 42}))`, false, "session_id=42"},

		{"Bash", `{"command":"ls","run_in_background":false}`, false, ""},
		{"Agent", `{"run_in_background":true}`, false, ""},
		{"Write", `{"file_path":"a.json","content":"{\"run_in_background\": true, \"task_id\": \"b7\"}"}`, false, ""},
		{"write_json", `{"content":{"is_background":true}}`, false, ""},
		{"apply_patch", "*** Add File: a.yaml\n+run_in_background: true\n+session_id: 42", false, ""},
	} {
		if starts, command := BackgroundUse(c.tool, c.arguments); starts != c.starts || command != c.command {
			t.Errorf("%s %s: got %v and %q", c.tool, c.arguments, starts, command)
		}
	}
}

func TestOnlyAnAgentsOwnWordsSayThatACommandRuns(t *testing.T) {
	for text, want := range map[string]string{
		"Command running in background with ID: b7. Output is being written to: /tmp/b7":                     "task_id=b7",
		"so far\nCommand did not complete within its 1.5s timeout and was moved to the background (ID: b7).": "task_id=b7",
		"Chunk ID: 1\nProcess running with session ID 42\nOutput:\n":                                         "session_id=42",
		"Script completed\nOutput:\nstarted\n{\n \"session_id\": 42,\n \"output\": \"\"\n}":                  "session_id=42",
		"Script running with cell ID 3\nOutput:\n":                                                           "cell_id=3",

		`{"session_id":42,"output":"a file that was read"}`:                              "",
		"Script completed\nOutput:\n" + `{"exit_code":0,"output":"{\"session_id\":42}"}`: "",
		"1\tCommand running in background with ID: b7":                                   "",
		"notes.md: Process running with session ID 42\nOutput:":                          "",
		"Process exited with code 0\nOutput:\nProcess running with session ID 7":         "",
	} {
		for _, result := range []string{strconv.Quote(text), `[{"type":"input_text","text":` + strconv.Quote(text) + `}]`} {
			if got := BackgroundRunning(result); got != want {
				t.Errorf("%s: got %q, want %q", result, got, want)
			}
		}
	}
}

func TestOnlyAnAgentsOwnWordsSayThatACommandHasEnded(t *testing.T) {
	const task = "<retrieval_status>success</retrieval_status>\n\n<task_id>b7</task_id>\n\n"
	for _, c := range []struct {
		command, result string
		ended           bool
	}{
		{"task_id=b7", `{"message":"Successfully stopped task: b7 (serve)"}`, true},
		{"task_id=b7", task + "<status>completed</status>", true},
		{"task_id=b7", task + "<status>running</status>\n\n<output>\n<status>failed</status> Successfully stopped x\n</output>", false},
		{"session_id=42", "Process exited with code 1\nOutput:\n", true},
		{"session_id=42", "Script completed\nOutput:\n" + `{"session_id":42,"output":"{\"exit_code\":0}"}`, false},
		{"cell_id=3", "Script failed\nOutput:\n", true},
		{"cell_id=3", "Script running with cell ID 3\nOutput:\nScript completed", false},
	} {
		if got := BackgroundEnded(c.command, strconv.Quote(c.result)); got != c.ended {
			t.Errorf("%s: got %v", c.result, got)
		}
	}
}
