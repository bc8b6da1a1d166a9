package seam

import (
	"strings"
	"unicode/utf8"
)

const (
	minProof    = 16       // folded bytes; a shorter repeat can be chance
	maxPreamble = 320      // folded bytes before the repeat
	maxThought  = 32 << 10 // bytes of reasoning that a server left in the text
	maxSpace    = 4 << 10  // bytes of space or markup with nothing else
	maxTries    = 64       // bounds the work on a text that repeats itself
)

// search looks for the end of the delivered text near the start of a continuation.
type search struct {
	said, folded string
	key          string // the end of folded, which every repeat ends in
	quote, whole prefix
	repetitive   bool // the quote is one unit over and over

	thought int             // bytes of the continuation that are reasoning
	read    int             // bytes of it that have been looked at
	seen    strings.Builder // those after the reasoning, folded
	from    int             // where in seen to look for the key next
	tries   int
	review  int // the length of seen at which to ask again whether it is hopeless
}

func newSearch(said string) *search {
	folded := fold(said)
	quote := anchor(said, folded)
	return &search{
		said: said, folded: folded, key: folded[max(len(folded)-minProof, 0):],
		quote: prefix{want: quote}, whole: prefix{want: said}, repetitive: periodic(quote),
	}
}

// find returns the repeat, or else a failure, or Undecided.
func (s *search) find(text string, more bool) (*repeat, Kind) {
	// A model that obeys to the letter is believed, whatever the text is like.
	body := trimLeft(text)
	lead := len(text) - len(body)
	s.quote.feed(body)
	s.whole.feed(body)
	switch {
	case lead > maxSpace:
		return nil, Unanchored
	case s.quote.whole():
		return &repeat{kind: Anchored, end: lead + s.quote.n}, Undecided
	case s.whole.whole():
		return &repeat{kind: Restart, end: lead + s.whole.n}, Undecided
	case more && max(s.quote.n, s.whole.n) == len(body):
		return nil, Undecided
	}

	if s.thinking(text) {
		if more && len(text) <= maxThought {
			return nil, Undecided
		}
		return nil, Unanchored
	}
	s.read += foldInto(&s.seen, text[s.read:])
	text = text[s.thought:]
	// Only the first repeat is judged. A later one may be the answer's own.
	if end, n := s.firstRepeat(); n > 0 {
		r, kind := s.judge(text, end, n, more)
		if r != nil {
			r.end += s.thought
		}
		return r, kind
	}
	switch {
	case more && len(text) <= 2*len(s.said)+maxSpace && !s.hopeless():
		return nil, Undecided
	case restarts(s.said, text):
		return nil, Reworded
	}
	return nil, Unanchored
}

// thinking reports whether text is still inside opening think tags, where the
// quoted words are likely to be discussed.
func (s *search) thinking(text string) bool {
	body := trimLeft(text)
	if s.thought > 0 || strings.HasPrefix(s.said, "<think") {
		return false
	}
	for _, tag := range []string{"think>", "thinking>"} {
		if strings.HasPrefix("<"+tag, body) {
			return true
		}
		if strings.HasPrefix(body, "<"+tag) {
			from := max(s.read-len("</"+tag), 0)
			s.read = len(text)
			i := strings.Index(text[from:], "</"+tag)
			if i >= 0 {
				s.thought = from + i + len("</"+tag)
				s.read = s.thought
			}
			return i < 0
		}
	}
	return false
}

// firstRepeat returns the first place in seen where a tail of the delivered
// text ends that occurs there only once, and that tail's length, or 0.
func (s *search) firstRepeat() (end, n int) {
	seen := s.seen.String()
	for s.key != "" && s.tries < maxTries {
		i := strings.Index(seen[s.from:], s.key)
		if i < 0 {
			s.from = max(s.from, len(seen)-len(s.key)+1)
			break
		}
		s.from += i
		end = s.from + len(s.key)
		for n = commonSuffix(seen[:end], s.folded); n > 0 && !utf8.RuneStart(seen[end-n]); {
			n--
		}
		if n >= len(s.key) && occursOnlyAtEnd(s.folded, seen[end-n:end]) {
			return end, n
		}
		s.from++
		s.tries++
	}
	return 0, 0
}

// judge accepts or rejects the repeat of n bytes that ends at seen[:seenEnd].
func (s *search) judge(text string, seenEnd, n int, more bool) (*repeat, Kind) {
	start, quoted := seenEnd-n, len(fold(s.quote.want))
	if start > maxPreamble || n != quoted && s.couldBeMore(n, quoted) {
		return nil, Unanchored
	}

	// Folding hides the marks that the delivered text ends in. They must be there too.
	end := unfold(text, seenEnd)
	for _, mark := range s.said[unfold(s.said, len(s.folded)):] {
		if more && !utf8.FullRuneInString(text[end:]) {
			return nil, Undecided
		}
		c, size := utf8.DecodeRuneInString(text[end:])
		if end += size; plain(c) != plain(mark) {
			return nil, Misfit
		}
	}

	m := align(s.said, len(s.folded)-n, text[:end], start)
	wrap, ok := m.wrapping()
	switch {
	case !ok || !m.sameEnd():
		return nil, Misfit
	case !m.harmlessPreamble(n, quoted):
		return nil, Unanchored
	case wordy(lastRune(m.preamble)) && !occursOnlyAtEnd(s.folded, s.key):
		return nil, Unanchored // all that makes the repeat unique may be the preamble's full stop
	case n == quoted:
		return &repeat{kind: Loose, end: end, wrap: wrap}, Undecided
	case n == len(s.folded):
		return &repeat{kind: Restart, end: end, wrap: wrap}, Undecided
	}
	return &repeat{kind: Overlap, end: end, wrap: wrap}, Undecided
}

// couldBeMore reports whether a tail of n bytes, which nobody asked for, might
// be no repeat but the next turn of a pattern.
func (s *search) couldBeMore(n, quoted int) bool {
	const sameEnding = 3 // rows of any kind may end alike in a bracket and a comma
	earlier, tail := s.folded[:len(s.folded)-n], s.folded[len(s.folded)-n:]
	return commonSuffix(earlier, tail) >= sameEnding || n < quoted && (periodic(tail) || !occursOnlyAtEnd(s.folded, s.key))
}

// hopeless reports whether the text, past any preamble, is no copy of a part of
// the delivered text. It looks ever more rarely, so a long copy stays cheap.
func (s *search) hopeless() bool {
	seen := s.seen.String()
	if len(seen) <= max(maxPreamble, s.review) {
		return false
	}
	s.review = len(seen) + len(seen)/8
	return s.tries >= maxTries || !strings.Contains(s.folded, seen[maxPreamble:])
}
