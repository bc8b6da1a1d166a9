package seam

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// plain maps typographic quotation marks to those of ASCII.
func plain(c rune) rune {
	switch c {
	case '“', '”', '„', '«', '»':
		return '"'
	case '‘', '’':
		return '\''
	}
	return c
}

// style reports whether a loose comparison ignores c: space, quotation marks and markup.
func style(c rune) bool {
	switch plain(c) {
	case '"', '\'', '`', '*', '_':
		return true
	}
	return unicode.IsSpace(c)
}

// fold returns text as a loose comparison sees it.
func fold(text string) string {
	var folded strings.Builder
	foldInto(&folded, text)
	return folded.String()
}

// foldInto folds the whole runes of text, and returns how many bytes those are.
func foldInto(folded *strings.Builder, text string) int {
	for i, c := range text {
		if c == utf8.RuneError && !utf8.FullRuneInString(text[i:]) {
			return i
		}
		if !style(c) {
			folded.WriteRune(unicode.ToLower(c))
		}
	}
	return len(text)
}

// unfold returns the length of the shortest start of text that folds to n bytes.
func unfold(text string, n int) int {
	i := 0
	for n > 0 && i < len(text) {
		c, size := utf8.DecodeRuneInString(text[i:])
		if i += size; !style(c) {
			n -= utf8.RuneLen(unicode.ToLower(c))
		}
	}
	return i
}

// letters returns only the letters and digits of text, in lower case.
func letters(text string) string {
	return strings.Map(func(c rune) rune {
		if !wordy(c) {
			return -1
		}
		return unicode.ToLower(c)
	}, text)
}

func wordy(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) }

// unspaced reports whether c is of a script that has no spaces between words.
func unspaced(c rune) bool {
	return unicode.In(c, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
}

func trimLeft(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

func leadingSpace(text string) string { return text[:len(text)-len(trimLeft(text))] }

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

func lastWord(text string) string { return text[len(strings.TrimRightFunc(text, wordy)):] }

func firstRune(text string) rune {
	c, _ := utf8.DecodeRuneInString(text)
	return c
}

func lastRune(text string) rune {
	c, _ := utf8.DecodeLastRuneInString(text)
	return c
}

func head(text string, n int) string { return text[:min(len(text), n)] }

func commonPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

// periodic reports whether text is one unit over and over, like a row of
// zeros, where more of the same is no sign of a repeat.
func periodic(text string) bool {
	half := len(text) - len(text)/2
	if len(text) < 2 {
		return false
	}
	unit := strings.Index(text[1:], text[:half]) + 1
	return unit > 0 && strings.HasPrefix(text, text[unit:])
}
