package secret

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// Message masks a message of a conversation, in any protocol's JSON, which must be valid and stays so.
// One without secrets keeps its bytes. The secrets in its calls are known from now on.
func (s *Set) Message(message string) string {
	if s == nil {
		return message
	}
	return s.inMessage("", gjson.Parse(message), 0)
}

func (s *Set) inMessage(name string, value gjson.Result, depth int) string {
	const maxDepth = 16 // no protocol's own structure is as deep
	text := value.Str
	switch {
	case value.Type == gjson.JSON && (depth == maxDepth || value.IsObject() && holdsArguments(name)):
		if masked := s.Arguments(value.Raw); gjson.Valid(masked) {
			return masked
		}
		return `{"masked":"` + Mask + `"}` // the secret was a number
	case value.Type == gjson.JSON:
		var out strings.Builder
		done := 0
		for key, inner := range value.ForEach {
			if value.IsArray() {
				key.Str = name
			}
			if masked := s.inMessage(key.Str, inner, depth+1); masked != inner.Raw {
				at := inner.Index - value.Index
				out.WriteString(value.Raw[done:at] + masked)
				done = at + len(inner.Raw)
			}
		}
		if done == 0 {
			return value.Raw
		}
		return out.String() + value.Raw[done:]
	case value.Type != gjson.String:
	case holdsArguments(name):
		text = s.Arguments(text)
	case isOpaque(name, text):
		text = s.Values(text)
	default:
		text = s.Text(text)
	}
	if text == value.Str {
		return value.Raw
	}
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// holdsArguments reports whether a member has a call's arguments, or a result with members of the tool's own.
func holdsArguments(name string) bool {
	switch name {
	case "input", "arguments", "args", "action", "operation", "response", "json":
		return true
	}
	return false
}

// isOpaque reports whether a string is an id, a signature or a file's bytes. Those look like tokens, and providers check them.
func isOpaque(name, text string) bool {
	switch name {
	case "id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "signature", "thoughtSignature", "thought_signature",
		"encrypted_content", "encrypted_index", "redactedContent", "data", "bytes":
		return !strings.ContainsAny(text, " \n")
	}
	return strings.HasPrefix(text, "data:") && !strings.ContainsAny(text, " \n")
}
