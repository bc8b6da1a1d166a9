// Package scrub makes an upstream's own words safe to log.
//
// An error message may quote the prompt, the answer or a key, in whole or in
// part. So a word survives only if it is common in error messages, or is a
// plain word that the request and the answer do not hold.
package scrub

import (
	"slices"
	"strings"
	"unicode"
)

const (
	mask     = "[…]"
	maxInput = 400
	maxWord  = 20
	maxName  = 128
	// quoteLen is how many words in a row make a quotation, however common each is.
	quoteLen = 4
)

// Text returns one bounded line of text, with whatever may come from the
// private strings masked. The model's name is known not to be private.
func Text(text, model string, private ...string) string {
	tokens := strings.Fields(text[:min(len(text), maxInput)])
	if len(text) > maxInput && len(tokens) > 0 {
		tokens[len(tokens)-1] = "…" // a cut word would not be recognised
	}
	isPrivate := func(s string) bool {
		return slices.ContainsFunc(private, func(p string) bool { return strings.Contains(p, s) })
	}

	hidden := make([]bool, len(tokens))
	quoted := false
	for i, token := range tokens {
		quoted = quoted || strings.ContainsAny(token[:1], quotes)
		bare := strings.Trim(token, punctuation)
		if bare != model && !plain(token, quoted, isPrivate) {
			hidden[i] = true
		}
		if end := strings.TrimRight(token, ".,:;)"); end != "" && strings.ContainsAny(end[len(end)-1:], quotes) {
			quoted = false
		}
		if from := i + 1 - quoteLen; from >= 0 && isPrivate(strings.Trim(strings.Join(tokens[from:i+1], " "), punctuation)) {
			for j := from; j <= i; j++ {
				hidden[j] = true
			}
		}
	}

	var kept []string
	for i, token := range tokens {
		if !hidden[i] {
			kept = append(kept, token)
		} else if i == 0 || !hidden[i-1] {
			kept = append(kept, mask)
		}
	}
	return strings.Join(kept, " ")
}

const (
	quotes      = "\"'`"
	punctuation = quotes + ".,:;()"
)

// plain reports whether every word in a token is harmless.
func plain(token string, quoted bool, isPrivate func(string) bool) bool {
	if strings.ContainsFunc(token, func(c rune) bool { return c > '~' || c < ' ' || c == '*' || c == '@' }) {
		return false
	}
	for word := range strings.FieldsFuncSeq(token, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }) {
		number := strings.Trim(word, "0123456789") == ""
		switch {
		case common(word), number && len(word) <= 3:
		case quoted, len(word) > maxWord, isPrivate(word):
			return false
		case number && len(word) > 9:
			return false
		case !number && strings.ContainsFunc(word[1:], func(c rune) bool { return unicode.IsDigit(c) || unicode.IsUpper(c) }):
			return false // shaped like a key
		}
	}
	return true
}

// Name returns a bounded copy of an identifier, such as a model's name or a
// request id, with anything but printable ASCII replaced.
func Name(name string) string {
	return strings.Clone(strings.Map(func(c rune) rune {
		if c <= ' ' || c > '~' {
			return '_'
		}
		return c
	}, name[:min(len(name), maxName)]))
}
