package agents

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// background says how an agent's traffic shows one kind of command that outlives its tool call.
type background struct {
	// flag is the argument that asks for one.
	flag string
	// runsOn come before the command's id in a result that says that it goes on.
	runsOn []string
	// idArguments name the command in a later call, whose result may hold one of ended.
	idArguments, ended []string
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

// resultHead is how much of a result is the agent's own words, and not yet the command's output.
const resultHead = 400

// BackgroundUse reports whether a call asks for a command to be left running,
// and returns the running command that it asks after or stops, if any.
func BackgroundUse(tool, arguments string) (starts bool, command string) {
	if StartsSubagent(tool) {
		return false, "" // its steps are followed like any others
	}
	for _, b := range backgrounds() {
		starts = starts || argument(arguments, b.flag) == "true"
		for _, name := range b.idArguments {
			command = cmp.Or(command, b.key(argument(arguments, name)))
		}
	}
	return starts, command
}

// argument finds a plain value in JSON, or in the script that some agents call their tools from.
func argument(arguments, name string) string {
	_, rest, found := strings.Cut(arguments, name)
	rest, isKey := strings.CutPrefix(strings.TrimLeft(rest, `\" `), ":")
	if name == "" || !found || !isKey {
		return ""
	}
	return firstWord(strings.TrimLeft(rest, `\" `))
}

func firstWord(s string) string {
	end := strings.IndexFunc(s, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_' })
	if end >= 0 {
		s = s[:end]
	}
	return strings.Clone(s)
}

// BackgroundRunning returns the command that a result says is still running, or "".
func BackgroundRunning(result string) (command string) {
	head := ownWords(result)
	for _, b := range backgrounds() {
		for _, words := range b.runsOn {
			_, rest, _ := strings.Cut(head, words)
			command = cmp.Or(command, b.key(firstWord(rest)))
		}
	}
	return command
}

// BackgroundEnded reports whether the result of a call that asked after the command says that it has ended.
func BackgroundEnded(command, result string) bool {
	head := ownWords(result)
	_, id, _ := strings.Cut(command, "=")
	return slices.ContainsFunc(backgrounds(), func(b background) bool {
		return slices.ContainsFunc(b.ended, func(words string) bool { return b.key(id) == command && strings.Contains(head, words) })
	})
}

// ownWords leaves out a command's output, which could say anything. What a script prints is the result of the command that it ran.
func ownWords(result string) string {
	head := result[:min(len(result), resultHead)]
	if !strings.Contains(head, scriptOver) {
		head, _, _ = strings.Cut(head, `\nOutput:`)
	}
	return head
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
