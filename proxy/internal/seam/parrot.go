package seam

import "strings"

// Parrot watches a proved continuation for words of the message that asked for
// it, which a weak model may say at any point as if they were its own.
type Parrot struct {
	phrases []string
	tail    string // the end of the text so far, if a phrase begins with it
}

// Parrot returns the watch for the text that j lets through, or nil if no message was sent.
func (j *Join) Parrot() *Parrot {
	if j.asked == nil {
		return nil
	}
	p := &Parrot{}
	for _, phrase := range []string{"<last_words", "</last_words", cutOff, finishIt, lostCall, beginWith} {
		if !strings.Contains(j.said, phrase) {
			p.phrases = append(p.phrases, phrase)
		}
	}
	if len(j.said) < minProof {
		p.Feed(j.said + j.trail) // "Your" is also how the message begins
	}
	return p
}

// Feed takes the next piece of text, and reports whether it completes such words.
func (p *Parrot) Feed(piece string) bool {
	text := p.tail + piece
	p.tail = ""
	for _, phrase := range p.phrases {
		if strings.Contains(text, phrase) {
			return true
		}
		for n := min(len(phrase), len(text)); n > len(p.tail); n-- {
			if end := text[len(text)-n:]; end == phrase[:n] {
				p.tail = phrase[:n]
			}
		}
	}
	return false
}

// Doubts reports whether the text ends in what could become such words, and
// should wait for the next piece. A nil Parrot never does.
func (p *Parrot) Doubts() bool { return p != nil && p.tail != "" }
