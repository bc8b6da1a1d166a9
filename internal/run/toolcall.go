package run

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/secret"
	"agent-sidecar/proxy"
)

const maxStepArguments = 64 << 10

// A hashKey makes hashes that can be compared within one run, and with nothing outside it.
type hashKey []byte

func (k hashKey) sum(parts ...string) string {
	mac := hmac.New(sha256.New, k)
	for _, part := range parts {
		mac.Write([]byte(part))
		mac.Write([]byte{0})
	}
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:12])
}

// describeCalls returns what the journal keeps of a step's calls.
func (k hashKey) describeCalls(calls []proxy.ToolCall, keepArguments bool, secrets *secret.Set) []ToolCall {
	described := make([]ToolCall, len(calls))
	for i, call := range calls {
		// They are masked before they are cut, since what shows a secret to be one may lie past
		// the cut, and before they are hashed, since a hash would confirm a guess at it.
		arguments := secrets.Arguments(call.Arguments)
		command := commandIn(arguments)
		d := ToolCall{ID: call.ID, Name: call.Name, Size: len(arguments), Masked: true, Hash: k.sum(call.Name, canonical(arguments, command != ""))}
		d.Sleeps, d.Waits = sleepIn(call.Name, arguments, command)
		if keepArguments {
			d.Arguments = strings.Clone(strings.ToValidUTF8(arguments[:min(len(arguments), maxArguments, maxStepArguments/len(calls))], ""))
		}
		described[i] = d
	}
	return described
}

// commandIn returns the command or script that a call runs, or "".
func commandIn(arguments string) string {
	for _, value := range gjson.GetMany(arguments, "command", "cmd", "script", "code") {
		var words []string
		for _, word := range value.Array() {
			words = append(words, word.Str)
		}
		if len(words) > 0 {
			return strings.Join(words, " ")
		}
	}
	return ""
}

// canonical returns one text for all the ways to write the same arguments.
func canonical(arguments string, isCommand bool) string {
	var members map[string]any
	decoder := json.NewDecoder(strings.NewReader(arguments))
	decoder.UseNumber()
	if decoder.Decode(&members) != nil {
		return arguments
	}
	if isCommand {
		maps.DeleteFunc(members, func(name string, _ any) bool { return agents.IsRemark(name) })
	}
	text, _ := json.Marshal(members) // it has just been decoded
	return string(text)
}

var (
	sleepCommand = regexp.MustCompile(`(?i)\bsleep(?:\s+-s\w*)?[\s(]+["']?(\$?[\w.]+)`)
	waitCommand  = regexp.MustCompile(`(?s)\b(?:until|while|for)\b.*\bsleep\b|\s--(?:wait|watch|follow)\b|\b(?:kubectl|aws|docker|az)\b[^|;&\n]*\s(?:wait|rollout status)\b|\bgh run watch\b|\btail -[fF]\b|\binotifywait\b`)
	waitTool     = regexp.MustCompile(`(?i)(?:^|[_.-])(?:sleep|wait|await)`)
)

// sleepIn returns how long a call says that it sleeps, or whether it waits for a time that it does not state.
func sleepIn(tool, arguments, command string) (sleeps time.Duration, waits bool) {
	if waitTool.MatchString(tool) || agents.Polls(tool, arguments) || gjson.Get(arguments, "action").Str == "wait" {
		return 0, true
	}
	if command == "" && !gjson.Valid(arguments) {
		command = arguments // a tool that takes free text
	}
	command = command[:min(len(command), maxArguments)]
	for _, match := range sleepCommand.FindAllStringSubmatch(command, -1) {
		length := match[1]
		if _, err := strconv.ParseFloat(length, 64); err == nil {
			length += "s"
		}
		d, _ := time.ParseDuration(length) // 0 for a word
		sleeps, waits = sleeps+d, waits || length[0] == '$'
	}
	return sleeps, waits || waitCommand.MatchString(command)
}

// matchResults returns each call's result, or nil. A call without an id gets the next result of its name.
func matchResults(calls []ToolCall, results []proxy.ToolResult) []*proxy.ToolResult {
	results = slices.Clone(results)
	matched := make([]*proxy.ToolResult, len(calls))
	for i, call := range calls {
		at := slices.IndexFunc(results, func(r proxy.ToolResult) bool { return call.ID != "" && r.ID == call.ID })
		if at < 0 {
			at = slices.IndexFunc(results, func(r proxy.ToolResult) bool { return r.Name == call.Name && (call.ID == "" || r.ID == "") })
		}
		if at >= 0 {
			matched[i] = new(results[at])
			results = slices.Delete(results, at, at+1)
		}
	}
	return matched
}

func (k hashKey) describeResults(results []*proxy.ToolResult) []Result {
	described := make([]Result, len(results))
	for i, r := range results {
		if r != nil && !r.Running {
			described[i] = Result{Hash: k.sum(timeless(agents.WithoutStamps(r.Content))...), Failed: r.Failed}
		}
	}
	return described
}
