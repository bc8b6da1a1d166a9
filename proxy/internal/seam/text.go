package seam

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	fenceLine = regexp.MustCompile("^\\s*(?:(?:[-*+]|\\d+[.)]) +)?(```+|~~~+)([^`]*)$")
	listItem  = regexp.MustCompile(`^\s*([-*+•]|\d+[.)])\s`)
	// openSentence is a line of running text that stops in the middle of a sentence.
	openSentence = regexp.MustCompile(`^(\p{Lu}\S*|\s*([-*+•]|\d+[.)]))( \S+){6,} [\p{L}'’]+,?$`)
)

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

// endsSentence reports whether text ends with a sentence, a colon or a code block.
func endsSentence(text string) bool {
	text = trimRight(text)
	last := lastRune(strings.TrimRight(text, `*_"'”’)）」`))
	return !inFence(text) && (unicode.Is(unicode.Sentence_Terminal, last) || last == ':' || last == '：' || fenceLine.MatchString(lastLine(text)))
}

// inSentence reports whether text stops in a sentence of prose. A list's items need no full stop, unless the last had one.
func inSentence(text string) bool {
	line := lastLine(text)
	above := lastLine(trimRight(text[:len(text)-len(line)]))
	return openSentence.MatchString(line) && !inFence(text) &&
		(!listItem.MatchString(line) || lastRune(line) == ',' || listItem.MatchString(above) && lastRune(above) == '.')
}

// periodic reports whether text is one unit over and over, like a row of
// zeros, where more of the same is no sign of a repeat.
func periodic(text string) bool {
	if len(text) < 2 {
		return false
	}
	unit := strings.Index(text[1:], text[:len(text)-len(text)/2]) + 1
	return unit > 0 && strings.HasPrefix(text, text[unit:])
}

func alphanumeric(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }

func hasAlphanumeric(text string) bool { return strings.ContainsFunc(text, alphanumeric) }

// unspaced reports whether c is of a script that has no spaces between words.
func unspaced(c rune) bool {
	return unicode.In(c, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
}

func trimLeft(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

func trimRight(text string) string { return strings.TrimRightFunc(text, unicode.IsSpace) }

func leadingSpace(text string) string { return text[:len(text)-len(trimLeft(text))] }

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

func lastWord(text string) string { return text[len(strings.TrimRightFunc(text, alphanumeric)):] }

func firstRune(text string) rune {
	c, _ := utf8.DecodeRuneInString(text)
	return c
}

func lastRune(text string) rune {
	c, _ := utf8.DecodeLastRuneInString(text)
	return c
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
