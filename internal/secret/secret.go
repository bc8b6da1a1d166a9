// Package secret says what is secret, for checkpoints, the journal and every view.
//
//   - By path: see [IsCredential] and [HoldsSecrets].
//   - By value: a [Set] knows those of variables, options and secret files.
//   - By format: text that looks like a well-known token, or is assigned to a name like a secret's.
package secret

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Mask stands where a secret was.
const Mask = "[secret]"

// A span is the bytes of a text from start up to end.
type span struct{ start, end int }

// A finder returns the secrets in a text, in any order. They may overlap.
type finder func(text string) []span

// Text masks the secrets in a text, however they are escaped.
func (s *Set) Text(text string) string {
	if s == nil {
		return text
	}
	return replace(text, append(throughEscapes(text, evident), s.find(text)...))
}

// Values masks only the known values. It is for a text that was masked when fewer were known.
func (s *Set) Values(text string) string {
	if s == nil {
		return text
	}
	return replace(text, s.find(text))
}

// Path masks the tokens in a file's name. A word that is some secret's value, such as the project's name, stays.
func (s *Set) Path(file string) string {
	if s == nil || !random(file) {
		return file
	}
	return replace(file, slices.DeleteFunc(append(findFormats(file), s.find(file)...), func(at span) bool { return !random(file[at.start:at.end]) }))
}

// evident finds the secrets that a text gives away by itself.
func evident(text string) []span { return append(findAssigned(text), findFormats(text)...) }

func replace(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	done := 0
	for i, s := range spans {
		if i == 0 || s.start > done {
			out.WriteString(text[done:s.start])
			out.WriteString(Mask)
		}
		done = max(done, s.end)
	}
	out.WriteString(text[done:])
	return out.String()
}

func shift(spans []span, by int) []span {
	for i, s := range spans {
		spans[i] = span{s.start + by, s.end + by}
	}
	return spans
}

var urlParts = regexp.MustCompile(`(://)(?:[^/\s"]*@)?([^\s"?]*)(?:\?[^\s"]*)?`)

// StripURLs removes the user information and the query of each URL in
// text. Both can hold credentials, and errors quote them.
func StripURLs(text string) string { return urlParts.ReplaceAllString(text, "$1$2") }
