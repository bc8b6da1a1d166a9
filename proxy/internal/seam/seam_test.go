package seam_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"agent-sidecar/proxy/internal/seam"
)

const essay = "The invoice total is wrong because each line is rounded before the sum. " +
	"With many small lines the error grows, and the ledger no longer matches the"

// join feeds after in pieces of so many bytes, and returns what the agent would read.
func join(s *seam.Seam, before, after string, size int) (seam.Kind, string) {
	for fed := 0; ; {
		piece := after[fed:min(fed+size, len(after))]
		fed += len(piece)
		if kind, skip := s.Feed(piece, piece == ""); kind != seam.Undecided {
			return kind, before + after[skip:]
		}
	}
}

func TestAfterMessage(t *testing.T) {
	zeros, rows := "Data: "+strings.Repeat("0, ", 40), "| 1 | open | low | today |\n| 2 | open | low | today |\n| 3 | open | low | today |\n"
	for _, c := range []struct {
		name, before, after string
		kind                seam.Kind
		want                string
	}{
		{"the quoted words", essay, seam.Anchor(essay) + " bank.", seam.Anchored, essay + " bank."},
		{"the quoted words after an ellipsis", essay, "\n..." + seam.Anchor(essay) + " bank.", seam.Anchored, essay + " bank."},
		{"a word cut in two", "Hello wor", "Hello world", seam.Anchored, "Hello world"},
		{"space that was already delivered", "One.\n\n", "One.\n\nTwo.", seam.Anchored, "One.\n\nTwo."},
		{"space that was not repeated", "One ", "Onetwo", seam.Anchored, "One two"},
		{"nothing more to say", essay, seam.Anchor(essay), seam.Anchored, essay},
		{"a longer tail", essay, essay[72:] + " bank.", seam.Overlap, essay + " bank."},
		{"a shorter tail", essay, "no longer matches the bank.", seam.Overlap, essay + " bank."},
		{"a verbatim restart", essay, essay + " bank.", seam.Restart, essay + " bank."},
		{"a short coincidence", "[0, 0, ", "0, 0]", seam.Unanchored, "[0, 0, 0, 0]"},
		{"a short tail", essay, "the bank.", seam.Unanchored, essay + "the bank."},
		{"a long run that only goes on", zeros, strings.Repeat("0, ", 9) + "1", seam.Unanchored, zeros + strings.Repeat("0, ", 9) + "1"},
		{"going straight on", essay, " bank statement at the end of the month.", seam.Unanchored, essay + " bank statement at the end of the month."},
		{"the next row of a table", rows, "| 4 | open | low | today |\n", seam.Unanchored, rows + "| 4 | open | low | today |\n"},
		{"a reworded restart", essay, "The invoice total is off because every line is rounded before the sum. With many small lines, the error adds up.", seam.Reworded, ""},
		{"a reworded restart without spaces", "发票总额错误是因为每一行都先四舍五入", "发票的总额之所以错误，是因为每行都先四舍五入了", seam.Reworded, ""},
		{"stopping inside the repeat", essay, seam.Anchor(essay)[:30], seam.Reworded, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, size := range []int{1, 3, 7, 1000} {
				kind, got := join(seam.AfterMessage(c.before), c.before, c.after, size)
				if kind != c.kind || kind != seam.Reworded && got != c.want {
					t.Errorf("in pieces of %d: %s %q, want %s %q", size, kind, got, c.kind, c.want)
				}
			}
		})
	}
}

func TestAfterPrefill(t *testing.T) {
	for _, c := range []struct {
		before, after string
		echo          bool
		want          string
	}{
		{"ha ", " ha ha", false, "ha ha ha"},
		{"ha", "ha", false, "haha"},
		{essay, essay[72:], false, essay + essay[72:]},
		{"Hello wor", "Hello world", true, "Hello world"},
		{"Hello wor", "ld", true, "Hello world"},
		{"Hello\n", "Hello\nworld", true, "Hello\nworld"},
	} {
		if kind, got := join(seam.AfterPrefill(c.before, c.echo), c.before, c.after, 2); kind != seam.Exact || got != c.want {
			t.Errorf("%q + %q: %s %q, want %q", c.before, c.after, kind, got, c.want)
		}
	}
}

func TestAnchorIsUnique(t *testing.T) {
	text := "First: " + strings.Repeat("the very same sentence, said over and over again. ", 4)
	if anchor := seam.Anchor(text); strings.Index(text, anchor) != len(text)-1-len(anchor) {
		t.Errorf("%q occurs earlier too", anchor)
	}
}

func FuzzSeam(f *testing.F) {
	f.Add(essay, " bank.", uint8(3))
	f.Add("[0, 0, ", "0, 0]", uint8(1))
	f.Add("…é\u00a0", "\u00a0ü", uint8(2))
	f.Fuzz(func(t *testing.T, before, rest string, size uint8) {
		if strings.TrimSpace(before) == "" || !utf8.ValidString(before) || !utf8.ValidString(rest) {
			return // the loop resumes neither, and JSON carries only whole runes
		}
		// A model that does as it is told loses nothing and repeats nothing.
		repeat := before[strings.LastIndex(before, seam.Anchor(before)):]
		if _, got := join(seam.AfterMessage(before), before, repeat+rest, int(size)+1); got != before+rest {
			t.Errorf("obeying gave %q", got)
		}
		// Whatever it does, only what the agent already has is trimmed.
		_, got := join(seam.AfterMessage(before), before, rest, len(rest)+1)
		trimmed := strings.TrimSpace(strings.TrimSuffix(rest, got[len(before):]))
		if !utf8.ValidString(got) || !strings.HasSuffix(strings.TrimSpace(before), strings.TrimLeft(trimmed, ".…\"“ \n")) {
			t.Errorf("%q was trimmed, giving %q", trimmed, got)
		}
	})
}
