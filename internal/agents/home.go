package agents

import (
	"path"
	"slices"
	"strings"
)

// Secrets returns every agent's secrets, relative to a user's home directory.
// One that ends in a slash is a directory.
func Secrets() []string {
	var paths []string
	for _, a := range known {
		for _, secret := range a.secrets {
			paths = append(paths, a.home+"/"+secret)
		}
	}
	return paths
}

// SecretsAmong returns the names of the secrets in a directory that, by its entries, is an
// agent's home under another name. A variable can put one anywhere.
func SecretsAmong(has func(name string) bool) []string {
	var names []string
	for _, a := range known {
		if slices.ContainsFunc(a.marks, func(mark [2]string) bool { return has(mark[0]) && has(mark[1]) }) {
			for _, secret := range a.secrets {
				names = append(names, strings.TrimSuffix(secret, "/"))
			}
		}
	}
	return names
}

// IsHistory reports whether a slash-separated path is, or is in, what an agent keeps
// of its conversations in a home of the usual name.
func IsHistory(file string) bool {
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
	return l.home(), slices.Concat(l.agent.secrets, l.agent.history)
}
