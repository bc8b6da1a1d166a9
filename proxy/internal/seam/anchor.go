package seam

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	minAnchor = 40
	maxAnchor = 2560
	maxWord   = 24 // how far back to look for the start of a word
)

// Anchor returns the last words of text: enough of them to occur in it only
// once, where that is possible, and without the space around them.
func Anchor(text string) string {
	text = strings.TrimSpace(text)
	for n := minAnchor; n < len(text); n *= 2 {
		anchor := strings.TrimLeftFunc(text[wordStart(text, len(text)-n):], unicode.IsSpace)
		if n >= maxAnchor || occursOnlyAtEnd(text, anchor) {
			return anchor
		}
	}
	return text
}

// wordStart moves i back to the start of its word or, in a script without spaces, of its rune.
func wordStart(text string, i int) int {
	from := max(i-maxWord, 0)
	if space := strings.LastIndexAny(text[from:i], " \n\t"); space >= 0 {
		return from + space + 1
	}
	if from == 0 {
		return 0
	}
	for i > 0 && !utf8.RuneStart(text[i]) {
		i--
	}
	return i
}

func occursOnlyAtEnd(text, tail string) bool {
	return strings.Index(text, tail) == len(text)-len(tail)
}
