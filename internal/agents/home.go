package agents

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"agent-sidecar/internal/secret"
)

// SecretsAmong returns the names of the secrets in a directory that, by its entries, is an
// agent's home under another name. A variable can put one anywhere.
func SecretsAmong(has func(name string) bool) []string {
	var names []string
	for _, a := range known {
		if slices.ContainsFunc(a.marks, func(mark [2]string) bool { return has(mark[0]) && has(mark[1]) }) {
			for _, name := range secret.CredentialsIn(a.home) {
				names = append(names, strings.TrimSuffix(name, "/"))
			}
		}
	}
	return names
}

// movedHistory matches the transcripts in a home of any name, by the layout that their agent gives it.
var movedHistory = sync.OnceValue(func() *regexp.Regexp {
	id := sessionID.String()
	return regexp.MustCompile(`(?:^|/)(?:` + strings.Join([]string{
		`projects/-[^/]*/(?:chats/)?` + id + `(?:\.jsonl|/.+)`,       // Claude Code and Qwen Code
		`sessions/\d{4}/\d\d/\d\d/rollout-[\dT-]+-` + id + `\.jsonl`, // Codex
		`sessions/--[^/]*--/[\dTZ-]+_` + id + `\.jsonl`,              // pi
	}, "|") + `)$`)
})

// aiderHistory is what aider keeps in the workspace itself.
var aiderHistory = lazily(`(?:^|/)\.aider\.(?:chat\.history\.md|input\.history|llm\.history|tags\.cache\.v\d+)(?:/|$)`)

// IsHistory reports whether a slash-separated path is, or is in, what an agent keeps of its conversations.
func IsHistory(file string) bool {
	// Most paths need no expression.
	if strings.Contains(file, ".aider.") && aiderHistory().MatchString(file) ||
		(strings.Contains(file, "projects/") || strings.Contains(file, "sessions/")) && movedHistory().MatchString(file) {
		return true
	}
	for _, a := range known {
		_, rest, ok := strings.Cut("/"+file, "/"+a.home+"/")
		name, _, _ := strings.Cut(rest, "/")
		for _, pattern := range a.history {
			if matched, _ := path.Match(strings.TrimSuffix(pattern, "/"), name); ok && matched {
				return true
			}
		}
	}
	return false
}

// Private returns the agent's directory, and patterns for what no checkpoint may take from it.
func (l *Launch) Private() (home string, patterns []string) {
	return l.home(), slices.Concat(secret.CredentialsIn(l.agent.home), l.agent.history)
}
