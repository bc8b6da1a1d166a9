// Package scrub makes an upstream's own words safe to log.
//
// An error message may quote the prompt, the answer or a key, in whole or in
// part. So a word survives only if it is common in error messages, or is a
// plain word that the request and the answer do not hold.
package scrub

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	mask     = "[…]"
	maxInput = 400
	maxWhole = 4 << 10
	maxWord  = 20
	maxName  = 128
	// quoteLen is how many words in a row make a quotation, however common each is.
	quoteLen = 4
)

// Opening returns the opening clause of a message: what comes before the first colon or
// quotation, where servers begin to quote. Words that may come from the private strings
// are masked. The model's name is known not to be private.
func Opening(message, model string, private ...string) string {
	clause := strings.TrimSpace(message)
	clause = clause[:min(len(clause), maxInput+1)]
	if end := clauseEnd.FindStringIndex(clause); end != nil {
		clause = clause[:end[0]]
	}
	return masked(clause, model, private)
}

// An apostrophe inside a word is no quotation mark.
var clauseEnd = regexp.MustCompile("[:：\"`“”„«»‹「『\n{<\\[]|\\B['‘’]")

// Whole returns all of a message as one bounded line, less the given keys.
func Whole(message string, keys ...string) string {
	for _, key := range keys {
		// A header's value may be "Bearer KEY".
		if key = key[strings.LastIndexByte(key, ' ')+1:]; key != "" {
			message = strings.ReplaceAll(message, key, mask)
		}
	}
	message = strings.ToValidUTF8(message[:min(len(message), maxWhole)], "")
	return strings.Join(strings.FieldsFunc(message, func(c rune) bool { return !unicode.IsGraphic(c) || unicode.IsSpace(c) }), " ")
}

// Code returns an error's type or code, unless it may be something else that a server put there.
func Code(code string, private ...string) string {
	if identifier.MatchString(code) && !holds(private, code) {
		return code
	}
	if masked(code, "", private) != code {
		return mask
	}
	return Name(code)
}

// Words joined by marks or by their capitals, or a short number.
var identifier = regexp.MustCompile(`^(?:[A-Za-z]{1,20}[0-9]{0,3}(?:[_.-](?:[A-Za-z]{1,20}|[0-9]{1,4})){0,7}|(?:[A-Z][a-z]{1,20}){2,6}|[0-9]{1,6})$`)

// holds reports whether any of the texts holds part, in any case. It copies none of them.
func holds(texts []string, part string) bool {
	if part == "" {
		return false
	}
	first := strings.ToLower(part[:1]) + strings.ToUpper(part[:1])
	return slices.ContainsFunc(texts, func(text string) bool {
		for i := 0; i+len(part) <= len(text); i++ {
			if c := text[i]; (c == first[0] || c == first[len(first)-1] || c == part[0]) && strings.EqualFold(text[i:i+len(part)], part) {
				return true
			}
		}
		return false
	})
}

func masked(text, model string, private []string) string {
	tokens := strings.Fields(text[:min(len(text), maxInput)])
	if len(text) > maxInput && len(tokens) > 0 {
		tokens[len(tokens)-1] = "…" // a cut word would not be recognised
	}
	isPrivate := func(s string) bool { return holds(private, s) }

	hidden := make([]bool, len(tokens))
	for i, token := range tokens {
		bare := strings.Trim(token, punctuation)
		if bare != model && !plain(token, isPrivate) {
			hidden[i] = true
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

const punctuation = "'.,;()"

// plain reports whether every word in a token is harmless.
func plain(token string, isPrivate func(string) bool) bool {
	if strings.ContainsFunc(token, func(c rune) bool { return c > '~' || c < ' ' || c == '*' || c == '@' }) {
		return false
	}
	for word := range strings.FieldsFuncSeq(token, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }) {
		number := strings.Trim(word, "0123456789") == ""
		switch {
		case common(word), number && len(word) <= 3:
		case len(word) > maxWord, isPrivate(word):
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
