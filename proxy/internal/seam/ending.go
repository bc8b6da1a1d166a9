package seam

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
)

var (
	fenceLine    = regexp.MustCompile("^\\s*(?:(?:[-*+]|\\d+[.)]) +)?(```+|~~~+)([^`]*)$")
	listItem     = regexp.MustCompile(`^\s*([-*+•]|\d+[.)])\s`)
	closingTag   = regexp.MustCompile(`</[\w:-]+>$`)
	notASentence = regexp.MustCompile(`(?i)(^[\s#*]*\d+|\b(e\.g|i\.e|e|i|vs|mr|mrs|dr)|(^|\s)\.*|/\.?)\.$`)
	// dangling is a line whose last word needs another.
	dangling = regexp.MustCompile(`\pL \pL+ (an|the|has|have|of|with|to|is|are|and|or|\pL+['’]s)$`)
	// neverLast is a line whose last word cannot end a sentence.
	neverLast = regexp.MustCompile(`\pL \pL+ (an|the|and|or)$`)
	// clause is a line of words that stops at a comma, and is too long for a greeting.
	clause = regexp.MustCompile(`( \pL+){4},$`)
	// sentence is a line of running text that stops in the middle of a sentence.
	sentence = regexp.MustCompile(`^\p{Lu}\S*( \S+){6,} [\p{L}'’]+,?$`)
)

const stops = ".!?…。！？؟।"

// inFence reports whether text ends inside a fenced code block.
func inFence(text string) bool {
	open := ""
	for line := range strings.Lines(text) {
		if !strings.Contains(line, "```") && !strings.Contains(line, "~~~") {
			continue
		}
		switch m := fenceLine.FindStringSubmatch(line); {
		case m == nil:
		case open == "":
			open = m[1]
		case strings.HasPrefix(m[1], open) && strings.TrimSpace(m[2]) == "":
			open = ""
		}
	}
	return open != ""
}

// canEnd reports whether an answer could stop after said and its trail: not in
// a word, a sentence, a bracket or a fence. Before a tool call, a colon will do.
func canEnd(said, trail string, next Next) bool {
	line := lastLine(said)
	switch {
	case strings.TrimSpace(trail) != "" || inFence(said):
		return false
	case said == "" || fenceLine.MatchString(line) || closingTag.MatchString(line):
		return true
	case said[0] == '{' || said[0] == '[':
		if json.Valid([]byte(said)) {
			return true
		}
	}
	if strings.Count(line, "`")%2 == 1 || strings.Count(line, "**")%2 == 1 || unclosed(line, "(", ")") ||
		unclosed(line, "[", "]") || unclosed(said, "{", "}") {
		return false
	}
	if strings.HasPrefix(line, "|") {
		above := lastLine(strings.TrimSuffix(said[:len(said)-len(line)], "\n"))
		return strings.HasSuffix(line, "|") && strings.Count(line, "|") == strings.Count(above, "|") && letters(line) != ""
	}
	line = strings.TrimRightFunc(line, func(c rune) bool { return style(c) || strings.ContainsRune(")]）」』\ufe0f", c) })
	switch last := lastRune(line); {
	case strings.ContainsRune(stops, last):
		return !notASentence.MatchString(line)
	case last == ':' || last == '：':
		return next == Call
	case last != unicode.ReplacementChar && unicode.Is(unicode.So, last): // an emoji
		return true
	default:
		return strings.Contains(trail, "\n") && listItem.MatchString(line) && last != ','
	}
}

// inListSentence reports whether text stops in mid-sentence, in a list whose last item ended with a full stop.
func inListSentence(text string) bool {
	const fewWords = 8
	line := lastLine(text)
	above := lastLine(strings.TrimSpace(text[:len(text)-len(line)]))
	return listItem.MatchString(line) && listItem.MatchString(above) && lastRune(above) == '.' &&
		unicode.IsLetter(lastRune(line)) && len(strings.Fields(line)) > fewWords
}

func unclosed(text, opener, closer string) bool {
	return strings.Count(text, opener) > strings.Count(text, closer)
}
