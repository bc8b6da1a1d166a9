package proxy

import "bytes"

// transcript is the text that the agent has been given. It is kept in blocks,
// since one buffer that grew would be the only garbage of a steady stream, and
// every collection delays tokens. Bytes that are in a block never change.
type transcript struct {
	blocks [][]byte
	room   int // the blocks' capacity
}

func (t *transcript) add(text string) {
	const smallest, largest = 512, 64 << 10
	if last := len(t.blocks) - 1; last >= 0 {
		block := t.blocks[last]
		n := min(len(text), cap(block)-len(block))
		t.blocks[last], text = append(block, text[:n]...), text[n:]
	}
	if text != "" {
		size := max(min(t.room/4, largest), smallest, len(text))
		t.blocks, t.room = append(t.blocks, append(make([]byte, 0, size), text...)), t.room+size
	}
}

// String joins the blocks into one, so that asking again costs nothing.
func (t *transcript) String() string {
	if len(t.blocks) == 0 {
		return ""
	}
	if len(t.blocks) > 1 {
		whole := bytes.Join(t.blocks, nil)
		t.blocks, t.room = [][]byte{whole}, cap(whole)
	}
	return view(t.blocks[0])
}
