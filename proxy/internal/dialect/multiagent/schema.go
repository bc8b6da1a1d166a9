package multiagent

import "slices"

// shape is what a mask needs to know about a field's type.
type shape uint8

const (
	text     shape = iota // a string
	scalar                // any other plain value
	nested                // a message
	variant               // a message in its parent's one oneof
	repeated              // a list of messages
)

// spec describes a field. Masks name fields, and the wire numbers them.
type spec struct {
	name  string
	num   number
	shape shape
	of    schema // as far as it is known
}

type schema []spec

func (s schema) find(match func(spec) bool) (spec, bool) {
	if i := slices.IndexFunc(s, match); i >= 0 {
		return s[i], true
	}
	return spec{}, false
}

// messageSchema describes Message. It is a finite tree, which bounds the depth of a mask.
func messageSchema() schema {
	return schema{
		{"id", messageID, text, nil},
		{"server_message_data", 7, text, nil},
		{"citations", 8, repeated, nil},
		{"task_id", messageTask, text, nil},
		{"request_id", 13, text, nil},
		{"timestamp", 14, nested, nil},
		{"fetched_memories", 29, repeated, nil},

		{"user_query", 2, variant, schema{{"query", 1, text, nil}, {"context", 2, nested, nil}}},
		{"agent_output", messageOutput, variant, schema{{"text", outputText, text, nil}}},
		{"tool_call", messageCall, variant, callSchema()},
		{"tool_call_result", messageResult, variant, schema{
			{"tool_call_id", callID, text, nil},
			{"context", 11, nested, nil},
			{"server", callServer, variant, nil},
			{"cancel", 14, variant, nil},
			{"subagent", resultSubagent, variant, nil},
		}},
		{"server_event", 6, variant, schema{{"payload", 1, text, nil}}},
		{"system_query", 9, variant, schema{
			{"context", 2, nested, nil},
			{"resume_conversation", 3, variant, nil},
			{"handoff_rehydration", 9, variant, nil},
		}},
		{"update_todos", messageTodos, variant, nil},
		{"agent_reasoning", messageReasoning, variant, schema{{"reasoning", outputText, text, nil}, {"finished_duration", 2, nested, nil}}},
		{"summarization", messageSummarization, variant, schema{
			{"finished_duration", 2, nested, nil},
			{"conversation_summary", 1, variant, schema{{"summary", 1, text, nil}, {"token_count", 2, scalar, nil}}},
			{"tool_call_result_summary", 3, variant, nil},
		}},
		{"code_review", messageCodeReview, variant, nil},
		{"update_review_comments", messageReviewComments, variant, nil},
		{"web_search", messageWebSearch, variant, schema{{"status", 1, nested, nil}}},
		{"web_fetch", messageWebFetch, variant, schema{{"status", 1, nested, nil}}},
		{"debug_output", 21, variant, schema{{"text", 1, text, nil}}},
		{"artifact_event", messageArtifact, variant, nil},
		{"invoke_skill", 23, variant, nil},
		{"messages_received_from_agents", 24, variant, nil},
		{"model_used", 25, variant, nil},
		{"events_from_agents", 26, variant, nil},
		{"passive_suggestion_result", 27, variant, nil},
		{"orchestration_config_snapshot", 28, variant, nil},
	}
}

// callSchema describes ToolCall.
func callSchema() schema {
	s := schema{{"tool_call_id", callID, text, nil}}
	texts := func(names ...string) (fields schema) {
		for i, name := range names {
			fields = append(fields, spec{name, number(i + 1), text, nil})
		}
		return fields
	}
	inner := map[number]schema{
		2:            texts("command"),
		callServer:   texts("payload"),
		callSubagent: texts("task_id", "payload"),
		6: {
			{"summary", 1, text, nil},
			{"diffs", 2, repeated, texts("file_path", "search", "replace")},
			{"new_files", 3, repeated, texts("file_path", "content")},
			{"deleted_files", 4, repeated, texts("file_path")},
			{"v4a_updates", 5, repeated, nil},
		},
		21: {{"diffs", 1, repeated, texts("document_id", "search", "replace")}},
		22: {{"new_documents", 1, repeated, texts("content", "title")}},
	}
	for num := range number(lastTool + 1) {
		if name := toolName(num); name != "" {
			s = append(s, spec{name, num, variant, inner[num]})
		}
	}
	return s
}

const lastTool = 38

// toolName returns the name of a variant of ToolCall, or "".
func toolName(num number) string {
	if num > lastTool {
		return ""
	}
	return [lastTool + 1]string{
		2: "run_shell_command", 3: "search_codebase", 4: "server", 5: "read_files", 6: "apply_file_diffs",
		7: "suggest_plan", 8: "suggest_create_plan", 9: "grep", 10: "file_glob", 11: "read_mcp_resource",
		12: "call_mcp_tool", 13: "write_to_long_running_shell_command", 14: "suggest_new_conversation",
		15: "file_glob_v2", 16: "suggest_prompt", 17: "open_code_review", 18: "init_project", 19: "subagent",
		20: "read_documents", 21: "edit_documents", 22: "create_documents", 23: "read_shell_command_output",
		24: "use_computer", 25: "insert_review_comments", 26: "read_skill", 27: "request_computer_use",
		28: "fetch_conversation", 30: "send_message_to_agent", 31: "transfer_shell_command_control_to_user",
		32: "ask_user_question", 34: "upload_file_artifact", 35: "run_agents", 36: "wait_for_events",
		37: "start_recording", 38: "stop_recording",
	}[num]
}
