package seam

import (
	"regexp"
	"strings"
	"unicode"
)

const (
	maxPreamble = 320      // bytes before the repeat
	maxThought  = 32 << 10 // bytes of reasoning that a server left in the text
	maxSpace    = 4 << 10  // bytes with no letter or digit
	maxLoose    = 1 << 10  // a longer quote is of a text that repeats itself, and must come to the letter
)

// search looks for the quoted words near the start of a continuation.
type search struct {
	said, quote string
	loose       *regexp.Regexp // the quote in any case, spacing and quotation marks; may be nil

	read   int // bytes of the text that have been searched
	review int // the length at which to ask again whether it is hopeless
}

// repeat is the part of a continuation that the agent already has.
type repeat struct {
	kind Kind
	end  int
	// closers must follow it, since the model put the words in quotation marks or the like.
	closers  string
	dots     bool // an ellipsis came before it
	reopened bool // a code fence was opened again
	recased  bool // its last word is in another case
}

func newSearch(said string) *search {
	s := &search{said: said, quote: Quote(said)}
	if len(s.quote) <= maxLoose {
		pattern := regexp.QuoteMeta(straightQuotes.Replace(strings.Join(strings.Fields(s.quote), " ")))
		s.loose, _ = regexp.Compile("(?i)" + strings.NewReplacer(" ", `[\s\pZ]+`, `"`, `["“”]`, "'", "['‘’]").Replace(pattern))
	}
	return s
}

// find returns the repeat, or else a failure, or Undecided.
func (s *search) find(text string, more bool) (*repeat, Kind) {
	// A model that obeys to the letter is believed, whatever the text is like.
	body := trimLeft(text)
	lead := len(text) - len(body)
	switch {
	case lead > maxSpace:
		return nil, Unanchored
	case strings.HasPrefix(body, s.quote):
		return &repeat{kind: Anchored, end: lead + len(s.quote)}, Undecided
	case strings.HasPrefix(body, s.said):
		return &repeat{kind: Restart, end: lead + len(s.said)}, Undecided
	case more && (strings.HasPrefix(s.quote, body) || strings.HasPrefix(s.said, body)):
		return nil, Undecided
	}

	answer, thinking := s.afterThought(body)
	if !thinking && s.loose != nil {
		// Only the first repeat is judged. A later one may be the answer's own.
		from := max(s.read-3*len(s.quote), 0)
		if at := s.loose.FindStringIndex(answer[from:]); at != nil {
			r, kind := s.judge(answer[:from+at[0]], answer[from+at[0]:from+at[1]])
			if r != nil {
				r.end = len(text) - len(answer) + from + at[1]
			}
			return r, kind
		}
		s.read = len(answer)
	}
	if more && (thinking && len(body) <= maxThought || !thinking && !s.hopeless(answer)) {
		return nil, Undecided
	}
	return nil, Unanchored
}

// afterThought skips opening think tags, where the quoted words are likely to be discussed.
func (s *search) afterThought(text string) (answer string, thinking bool) {
	for _, tag := range []string{"think>", "thinking>"} {
		if strings.HasPrefix("<"+tag, text) || strings.HasPrefix(text, "<"+tag) && !strings.HasPrefix(s.said, "<"+tag) {
			_, answer, closed := strings.Cut(text, "</"+tag)
			return answer, !closed
		}
	}
	return text, false
}

// hopeless reports whether the text, past any preamble, is no copy of a part of
// the delivered text. It looks ever more rarely, so a long copy stays cheap.
func (s *search) hopeless(text string) bool {
	if len(text) <= max(maxPreamble+2*len(s.quote), s.review) {
		return false
	}
	s.review = len(text) + len(text)/8
	return !strings.Contains(s.said, text[maxPreamble:])
}

// judge accepts or rejects a copy of the quote, by what came before it.
func (s *search) judge(before, copied string) (*repeat, Kind) {
	quote := s.quote
	earlier := strings.TrimSuffix(s.said, quote)
	n := commonSuffix(earlier, before)
	preamble, earlier, again := before[:len(before)-n], earlier[:len(earlier)-n], earlier[len(earlier)-n:]

	r := &repeat{kind: Loose, recased: lastWord(copied) != lastWord(quote)}
	const sameEnding = 3 // rows of any kind may end alike in a bracket and a comma
	switch {
	case copied != quote && (inFence(s.said) || leadingSpace(lastLine(copied)) != leadingSpace(lastLine(quote))):
		return nil, Misfit // case and spacing are meaning there
	case strings.HasSuffix(earlier, "*") && strings.HasPrefix(again, "*"):
		return nil, Misfit // stars out of a longer row may be the model's own
	case !hasAlphanumeric(again):
	case earlier == "":
		r.kind = Restart
	case commonSuffix(trimRight(earlier), s.said) >= sameEnding || alphanumeric(lastRune(earlier)) && alphanumeric(firstRune(again)):
		return nil, Unanchored // it may be no repeat, but the next turn of a pattern
	default:
		r.kind = Overlap
	}

	preamble = r.unwrap(trimRight(preamble))
	r.dots = strings.HasSuffix(preamble, "...") || strings.HasSuffix(preamble, "…")
	switch {
	case r.reopened && !inFence(earlier), r.closers != "" && (inFence(s.said) || hasAlphanumeric(lastLine(preamble)) || s.leftOpen(r.closers)):
		return nil, Misfit
	case !droppable(strings.TrimSpace(preamble)), len(quote) < minProof && strings.TrimSpace(before) != "":
		return nil, Unanchored
	}
	return r, Undecided
}

var wrappers = [][2]string{{openTag, closeTag}, {"*", "*"}, {"`", "`"}, {`"`, `"`}, {"“", "”"}, {"«", "»"}, {"「", "」"}}

// unwrap returns a preamble without what it opens around the repeat.
func (r *repeat) unwrap(preamble string) string {
	if line := lastLine(preamble); fenceLine.MatchString(line) {
		r.reopened = true
		return strings.TrimSuffix(preamble, line)
	}
	for _, pair := range wrappers {
		if rest, ok := strings.CutSuffix(preamble, pair[0]); ok {
			r.closers += pair[1]
			return r.unwrap(rest)
		}
	}
	return preamble
}

// leftOpen reports whether the delivered text has one of these marks open, so that a closer may be its own.
func (s *search) leftOpen(closers string) bool {
	line, closers := straightQuotes.Replace(lastLine(s.said)), straightQuotes.Replace(closers)
	for _, pair := range append(wrappers, [2]string{"**", "**"}) {
		opened, closed := strings.Count(line, pair[0]), strings.Count(line, pair[1])
		if strings.Contains(closers, pair[1]) && (opened > closed || pair[0] == pair[1] && opened%2 == 1) {
			return true
		}
	}
	return false
}

// droppable reports whether a preamble stands apart from the answer: dots, a rule or sentences of its own.
// A model that goes straight on may write the quoted words again in the next row or branch, and
// what lies between is then part of the answer.
func droppable(preamble string) bool {
	first, last := firstRune(preamble), lastRune(preamble)
	return len(preamble) <= maxPreamble && (preamble == "" || preamble == "..." || preamble == "…" || preamble == "---" ||
		unicode.IsLetter(first) && !unicode.IsLower(first) && (unicode.Is(unicode.Terminal_Punctuation, last) || last == '…') &&
			!strings.ContainsAny(preamble, "{}<>=;|`\"“"))
}
