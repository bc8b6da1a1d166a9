package proxy

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestATranscriptIsItsPiecesAndNeverChangesWhatItReturned(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var text transcript
	var want strings.Builder
	var snapshots [][2]string
	for i := range 2000 {
		piece := strings.Repeat(string(rune('a'+i%26)), random.IntN(1<<random.IntN(12)))
		text.add(piece)
		want.WriteString(piece)
		if random.IntN(20) == 0 {
			snapshots = append(snapshots, [2]string{text.String(), want.String()})
		}
		if size := want.Len(); text.room < size || text.room > size+size/4+512 {
			t.Fatalf("%d bytes take %d", size, text.room)
		}
	}
	for i, pair := range append(snapshots, [2]string{text.String(), want.String()}) {
		if pair[0] != pair[1] {
			t.Fatalf("snapshot %d differs from the %d bytes that were added", i, len(pair[1]))
		}
	}
}
