package agents

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// background says how an agent's traffic shows one kind of command that outlives its tool call.
type background struct {
	// flag is the argument that asks for one.
	flag string
	// idArguments name the command in a later call.
	idArguments []string
	// status reads the agent's own words in a result. It returns the id of a command
	// that goes on, or whether the command that the call asked after has ended.
	status func(result string) (running string, ended bool)
	// notice, given the id of the call that began it, is in every request after its end.
	notice string
}

var backgrounds = sync.OnceValue(func() (all []background) {
	for _, a := range known {
		all = append(all, a.background...)
	}
	return all
})

// key joins a command's id to its kind, since each kind counts by itself. It is empty without an id.
func (b background) key(id string) string {
	if id == "" {
		return ""
	}
	return b.idArguments[0] + "=" + id
}

// BackgroundUse reports whether a call asks for a command to be left running,
// and returns the running command that it asks after or stops, if any.
func BackgroundUse(tool, arguments string) (starts bool, command string) {
	if StartsSubagent(tool) {
		return false, "" // its steps are followed like any others
	}
	if !strings.HasPrefix(strings.TrimSpace(arguments), "{") {
		if m := scriptedPoll().FindStringSubmatch(arguments); m != nil {
			return false, "session_id=" + m[1]
		}
		return false, ""
	}
	for name, value := range gjson.Parse(arguments).ForEach {
		for _, b := range backgrounds() {
			// Models also write the flag as a string, and agents take that.
			starts = starts || b.flag != "" && name.Str == b.flag && value.String() == "true"
			if slices.Contains(b.idArguments, name.Str) {
				command = b.key(value.String())
			}
		}
	}
	return starts, command
}

// BackgroundRunning returns the command that a result says is still running, or "".
func BackgroundRunning(result string) (command string) {
	text := textOf(result)
	for _, b := range backgrounds() {
		if b.status != nil {
			id, _ := b.status(text)
			command = cmp.Or(command, b.key(id))
		}
	}
	return command
}

// BackgroundEnded reports whether the result of a call that asked after the command says that it has ended.
func BackgroundEnded(command, result string) bool {
	_, id, _ := strings.Cut(command, "=")
	for _, b := range backgrounds() {
		if b.status != nil && b.key(id) == command {
			_, ended := b.status(textOf(result))
			return ended
		}
	}
	return false
}

// textOf returns the text of a result, which is a JSON string or a list of parts.
func textOf(result string) string {
	var texts []string
	for _, part := range gjson.Parse(result).Array() {
		if part.IsObject() {
			part = part.Get("text")
		}
		texts = append(texts, part.Str)
	}
	return strings.Join(texts, "\n")
}

// BackgroundNotices returns the texts by which a request shows that the command that a call left running has ended.
func BackgroundNotices(callID string) (notices []string) {
	for _, b := range backgrounds() {
		if b.notice != "" && callID != "" {
			notices = append(notices, fmt.Sprintf(b.notice, callID))
		}
	}
	return notices
}

func lazily(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
