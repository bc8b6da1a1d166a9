package proxy

import "strings"

// transcript is the text that the agent has been given. It is kept in blocks,
// since one buffer that grew would leave as much again in garbage.
type transcript struct {
	full []string
	last strings.Builder
	room int // the blocks' capacity
}

func (t *transcript) add(text string) {
	const smallest, largest = 512, 64 << 10
	n := min(len(text), t.last.Cap()-t.last.Len())
	t.last.WriteString(text[:n])
	if text = text[n:]; text != "" {
		t.closeBlock()
		t.last.Grow(max(min(t.room/8, largest), smallest, len(text)))
		t.last.WriteString(text)
		t.room += t.last.Cap()
	}
}

func (t *transcript) closeBlock() {
	if t.last.Len() > 0 {
		t.full = append(t.full, t.last.String())
		t.last.Reset()
	}
}

// String joins the blocks into one, so that asking again costs nothing.
func (t *transcript) String() string {
	t.closeBlock()
	whole := strings.Join(t.full, "")
	if len(t.full) > 1 {
		t.full, t.room = []string{whole}, len(whole)
	}
	return whole
}
