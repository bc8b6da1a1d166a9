// Package plain renders values for logs and terminals.
package plain

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Line escapes whatever in s could end a line or steer a terminal.
func Line(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Clip returns [Line] of s, cut to at most limit bytes between two characters.
func Clip(s string, limit int) string {
	const more = "..."
	if s = Line(s); len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(more)], "") + more
}

// Path quotes a path if it could steer a terminal or be misread.
func Path(path string) string {
	if quoted := strconv.Quote(path); quoted != `"`+path+`"` || strings.TrimSpace(path) != path {
		return quoted
	}
	return path
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes s, if a shell would not take it as one word as it is.
func ShellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
