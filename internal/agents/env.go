package agents

import (
	"slices"
	"strings"
)

// Env is an environment, as NAME=VALUE. Its methods never change it.
type Env []string

// Get returns a variable's value, or "".
func (e Env) Get(name string) string {
	value, _ := e.lookup(name)
	return value
}

func (e Env) lookup(name string) (value string, set bool) {
	for _, entry := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// With returns a copy that has this variable.
func (e Env) With(name, value string) Env { return append(e.Without(name), name+"="+value) }

// Without returns a copy that lacks these variables.
func (e Env) Without(names ...string) Env {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}
