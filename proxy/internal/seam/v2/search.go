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
	quote, whole prefix
	repetitive   bool // the quote is one unit over and over

	thought int             // bytes of the continuation that are reasoning
	read    int             // bytes of it that have been looked at
	seen    strings.Builder // those after the reasoning, folded
	from    int             // where in seen the next repeat may end
	tries   int
	review  int // the length of seen at which to ask again whether it is hopeless
}

func newSearch(said string) *search {
	folded := fold(said)
	quote := anchor(said, folded)
	return &search{said: said, folded: folded, quote: prefix{want: quote}, whole: prefix{want: said}, repetitive: periodic(quote)}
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
	r, wait := s.loosely(text, more)
	switch {
	case r != nil:
		r.end += s.thought
		return r, Undecided
	case more && len(text) <= 2*len(s.said)+maxSpace && (wait || !s.hopeless()):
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

// loosely tries each new place where the folded text has the delivered text's
// last characters. With wait, one of them needs more text to be judged.
func (s *search) loosely(text string, more bool) (r *repeat, wait bool) {
	seen := s.seen.String()
	key := s.folded[max(len(s.folded)-minProof, 0):]
	for key != "" && s.tries < maxTries {
		i := strings.Index(seen[s.from:], key)
		if i < 0 {
			s.from = max(s.from, len(seen)-len(key)+1)
			break
		}
		end := s.from + i + len(key)
		if r, wait = s.try(text, seen[:end], more); r != nil || wait {
			return r, wait
		}
		s.from += i + 1
		s.tries++
	}
	return nil, false
}

// try judges the repeat that would end where seen, the folded start of text, ends.
func (s *search) try(text, seen string, more bool) (r *repeat, wait bool) {
	n := commonSuffix(seen, s.folded)
	for n > 0 && !utf8.RuneStart(seen[len(seen)-n]) {
		n--
	}
	tail, quoted := seen[len(seen)-n:], len(fold(s.quote.want))
	if len(seen)-n > maxPreamble || n < min(minProof, len(s.folded)) || !occursOnlyAtEnd(s.folded, tail) || n < quoted && periodic(tail) {
		return nil, false
	}

	// Folding hides the marks that the delivered text ends in. They must be there too.
	end := unfold(text, len(seen))
	for _, mark := range s.said[unfold(s.said, len(s.folded)):] {
		if !utf8.FullRuneInString(text[end:]) {
			return nil, more
		}
		c, size := utf8.DecodeRuneInString(text[end:])
		if end += size; plain(c) != plain(mark) {
			return nil, false
		}
	}

	m := align(s.said, len(s.folded)-n, text[:end], len(seen)-n)
	wrap, ok := m.wrapping()
	if !ok || !m.sameEnd() || !m.harmlessPreamble(n, quoted) {
		return nil, false
	}
	r = &repeat{kind: Overlap, end: end, wrap: wrap}
	if n == quoted {
		r.kind = Loose
	} else if n == len(s.folded) {
		r.kind = Restart
	}
	return r, false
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
