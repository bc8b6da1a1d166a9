package main

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"agent-sidecar/internal/plain"
)

// screen is where a command that shares the terminal with an agent speaks.
type screen struct{ io.Writer }

func (s screen) say(format string, args ...any) {
	fmt.Fprintln(s, "sidecar:", plain.Line(fmt.Sprintf(format, args...)))
}

// interrupt is for while the agent runs, when a terminal may be raw and its cursor anywhere.
func (s screen) interrupt(terminal bool, text string) {
	if terminal {
		fmt.Fprint(s, "\r\nsidecar: ", plain.Line(text), "\r\n")
	} else {
		s.say("%s", text)
	}
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
