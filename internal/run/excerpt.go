package run

import (
	"strconv"
	"strings"
)

// Shorten keeps about limit bytes of a text, from both ends, since a command's verdict comes last.
func Shorten(text string, limit int) string {
	const notice = 32
	if len(text) <= limit+notice {
		return text
	}
	return joinEnds(text[:limit/2], len(text)-limit/2*2, text[len(text)-limit/2:])
}

func joinEnds(head string, missing int, tail string) string {
	return strings.ToValidUTF8(head+"\n[... "+strconv.Itoa(missing)+" bytes left out ...]\n"+tail, "")
}

// margin is kept beside a cut and never shown, so that a secret which the cut would split can still be masked.
const margin = 256

// An Excerpt is a tool's result, or both ends of it.
type Excerpt struct {
	// tail is empty while head is all of it.
	head, tail string
	size       int
}

// trim keeps limit bytes to show, and returns how many it holds.
func (e *Excerpt) trim(limit int) int {
	if keep := limit/2 + margin; len(e.head)+len(e.tail) > 2*keep {
		end := e.head
		if e.tail != "" {
			end = e.tail
		}
		e.head, e.tail = strings.Clone(e.head[:keep]), strings.Clone(end[len(end)-keep:])
	}
	return len(e.head) + len(e.tail)
}

// Text returns what is to be shown, and whether that lacks its middle.
func (e *Excerpt) Text(mask func(string) string) (_ string, shortened bool) {
	head, tail := mask(e.head), mask(e.tail)
	if e.tail == "" {
		return head, false
	}
	return joinEnds(head[:max(len(head)-margin, 0)], e.size-len(e.head)-len(e.tail)+2*margin, tail[min(margin, len(tail)):]), true
}

// excerpts share a fixed room equally, so that a report's memory does not grow with its results.
type excerpts struct {
	all         []*Excerpt
	limit, held int
}

// add takes room 0 for no limit.
func (x *excerpts) add(text string, room int) *Excerpt {
	const most, least = 64 << 10, 64
	e := &Excerpt{head: text, size: len(text)}
	if room == 0 {
		return e
	}
	if x.all == nil {
		x.limit = most
	}
	x.all, x.held = append(x.all, e), x.held+e.trim(x.limit)
	for x.held > room && x.limit > least {
		x.limit, x.held = x.limit*3/4, 0
		for _, e := range x.all {
			x.held += e.trim(x.limit)
		}
	}
	return e
}
