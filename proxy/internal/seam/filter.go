package seam

import (
	"slices"
	"strings"
)

// markerForms are the ways to write the marker, less their spaces.
var markerForms = []string{marker, "<answer_complete></answer_complete>", "</answer_complete>"}

// markerStarts are how they begin.
var markerStarts = []string{"<answer_complete", "</answer_complete"}

// Filter keeps the message that asked for a continuation out of the answer: the marker,
// and the message's own words, which a weak model may say at any point. A nil Filter passes all.
type Filter struct {
	phrases []string // of the message
	pending string   // the end of the text, which may not be delivered yet
	// begun means that pending has the marker's name, and marked that it has all of the marker.
	begun, marked bool
}

// Filter returns the filter for the text that j lets through, or nil if no message was sent.
func (j *Join) Filter() *Filter {
	if j.search == nil {
		return nil
	}
	phrases := []string{"<last_words", "</last_words", "last_words", "answer_complete", cutOff, finishIt, ifWhole, lostCall, beginWith}
	return &Filter{phrases: slices.DeleteFunc(phrases, func(phrase string) bool { return strings.Contains(j.said, phrase) })}
}

// Feed takes the next piece of text. It returns false if the text has words of the message, or goes on after the marker.
func (f *Filter) Feed(piece string) bool {
	if f == nil || piece == "" {
		return true
	}
	text := f.pending + piece
	from := len(text)
	for _, start := range markerStarts {
		if i := strings.Index(text, start); i >= 0 {
			from, f.begun = min(from, i), true
		}
	}
	own := text[:from] // before any marker
	if f.begun {
		tag := strings.Join(strings.Fields(text[from:]), "")
		f.marked = slices.Contains(markerForms, tag)
		if len(text)-from > maxSpace || !slices.ContainsFunc(markerForms, func(form string) bool { return strings.HasPrefix(form, tag) }) {
			return false
		}
	}
	for _, phrase := range slices.Concat(f.phrases, markerStarts) {
		if !f.begun {
			from = min(from, len(text)-overlap(text, phrase))
		}
	}
	const keptSpace = 64 // the space before a marker goes with it
	f.pending = text[max(len(trimRight(text[:from])), from-keptSpace):]
	return !slices.ContainsFunc(f.phrases, func(phrase string) bool { return strings.Contains(own, phrase) })
}

// overlap returns the length of the longest end of text with which phrase begins.
func overlap(text, phrase string) int {
	n := min(len(text), len(phrase))
	for !strings.HasSuffix(text, phrase[:n]) {
		n--
	}
	return n
}

// Pending returns how many bytes at the end of the text must wait for more of it.
func (f *Filter) Pending() int {
	if f == nil {
		return 0
	}
	return len(f.pending)
}

// Marker returns how many bytes to drop from the end of a text that is over: the marker, or what came of it.
func (f *Filter) Marker() int {
	if f.pendingTag() == 0 || len(trimLeft(f.pending)) <= len("<a") { // an answer may end so
		return 0
	}
	return len(f.pending)
}

// pendingTag returns how many bytes at the end of the text may be a tag of ours, with the space before it.
func (f *Filter) pendingTag() int {
	if f == nil || !strings.HasPrefix(trimLeft(f.pending), "<") {
		return 0
	}
	return len(f.pending)
}
