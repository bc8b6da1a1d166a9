package seam

import (
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// randomAnswer mixes the kinds of text that make a join hard.
func randomAnswer(r *rand.Rand) string {
	pick := func(from string) string {
		choices := strings.Fields(from)
		return choices[r.IntN(len(choices))]
	}
	number := func() string { return strconv.Itoa(r.IntN(100000)) }
	several := func(most int, part func() string) (text string) {
		for range 1 + r.IntN(most) {
			text += part()
		}
		return text
	}
	word := func() string {
		return " " + pick(`the a cache worker retries isn't "stale" **never** queue in into of 1,024 v2.1 naïve it’s (twice) `+"`max_age`")
	}
	blocks := []func() string{
		func() string {
			return several(3, func() string { return pick("The One Every") + several(14, word) + ". " })
		},
		func() string {
			return several(4, func() string { return "- Item " + number() + several(5, word) + " works\n" })
		},
		func() string {
			return "| id | ms |\n|---|---|\n" + several(5, func() string { return "| " + number() + " | 0 |\n" })
		},
		func() string {
			return "```py\n" + several(5, func() string {
				return "def f_" + number() + "(*args):\n    if not args:\n        raise ValueError(\"no arguments at all\")\n\n"
			}) + "```"
		},
		func() string {
			return several(30, func() string { return pick("缓存 队列 重试 失败， ですが 👩‍💻") }) + "。"
		},
		func() string { return strings.Repeat(pick("0, ab - = 哈 *")+" "[:r.IntN(2)], 3+r.IntN(200)) + "." },
		func() string {
			return strings.Repeat("All of the workers are idle, and the queue is empty.\n", 2+r.IntN(60))
		},
	}
	return several(4, func() string { return strings.TrimSpace(blocks[r.IntN(len(blocks))]()) + "\n\n" }) + "That is all."
}

// cutAt returns what is delivered of an answer, and what follows the words that are then quoted.
func cutAt(answer string, at int) (delivered, rest string) {
	_, trail := split(answer[:at])
	return answer[:at], answer[at-len(trail):]
}

func TestAnObedientModelIsAlwaysProved(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 4000 {
		answer := randomAnswer(r)
		delivered, rest := cutAt(answer, 1+r.IntN(len(answer)))
		ending := ""
		if !hasAlphanumeric(rest) || r.IntN(4) == 0 {
			ending = marker
		}
		for _, text := range []string{Quote(delivered) + rest + ending, answer + ending} {
			if kind, added := feed(asked(delivered), text, 1+r.IntN(12), End); !kind.Proved() || delivered+added != answer {
				t.Fatalf("%s\ndelivered %q\ntext %q\nadded %q", kind, delivered, text, added)
			}
		}
	}
}

// habits are what models write before and after the words that they repeat.
var habits = [][2]string{
	{"Sure! ", ""}, {"Sorry, I was cut off.\n\n", ""}, {"<think>Go on.</think>", ""}, {"...", ""},
	{`"`, `"`}, {"**", "**"}, {"…", "…"}, {openTag, closeTag}, {"Continuing:\n“", "”"},
}

func TestASuccessNeverHasWrongText(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	proved := 0
	const rounds = 8000
	for range rounds {
		answer := randomAnswer(r)
		delivered, rest := cutAt(answer, 1+r.IntN(len(answer)))
		said, _ := split(delivered)
		habit, repeat := habits[r.IntN(len(habits))], Quote(delivered)
		if !hasAlphanumeric(said) {
			continue // stars around a row of stars are only more stars
		}
		switch r.IntN(4) {
		case 0:
			repeat = said
		case 1: // anything from nothing to a few lines
			repeat = strings.ToValidUTF8(said[max(len(said)-r.IntN(120), 0):], "")
			if r.IntN(2) == 0 {
				habit = [2]string{}
			}
			// Where the text itself goes on with the quoted words, no reader could tell.
			if len(repeat) < len(Quote(delivered)) && strings.Contains(normalise(repeat+rest), normalise(Quote(delivered))) {
				continue
			}
		}
		text := habit[0] + repeat + habit[1] + rest
		kind, added := feed(asked(delivered), text, 1+r.IntN(12), End)
		if !kind.Proved() {
			continue
		}
		if proved++; delivered+added != answer {
			t.Fatalf("%s\ndelivered %q\ntext %q\nadded %q", kind, delivered, text, added)
		}
	}
	if proved < rounds/3 {
		t.Errorf("only %d of %d were proved", proved, rounds)
	}
}

// ourTag matches the start of a tag that the filter may take out.
var ourTag = regexp.MustCompile(`<(/[al]|an|la)`)

func FuzzJoin(f *testing.F) {
	f.Add(prose+" March.", uint(90), "Sure! “", "”", uint8(3))
	f.Add(code+"Len())\n```", uint(100), "```go\n", "", uint8(1))
	f.Add(han, uint(50), "<think>", "</think>", uint8(2))
	f.Add(strings.Repeat("0, ", 50), uint(99), "0, ", "...", uint8(9))
	f.Fuzz(func(t *testing.T, answer string, at uint, before, after string, step uint8) {
		answer = strings.ToValidUTF8(answer, "")
		delivered, rest := cutAt(answer, int(at%uint(len(answer)+1)))
		said, _ := split(delivered)
		if said == "" {
			return
		}
		for _, text := range []string{Quote(delivered) + rest, answer} {
			kind, added := feed(asked(delivered), text, int(step)+1, End)
			if kind.Proved() && delivered+added != answer && !ourTag.MatchString(answer) {
				t.Errorf("an obedient model's %q was joined as %s to make %q", text, kind, delivered+added)
			}
		}

		for _, text := range []string{before + after, before + Quote(delivered) + after + rest} {
			kind, added := feed(asked(delivered), text, int(step)+1, End)
			atOnce, addedAtOnce := feed(asked(delivered), text, len(text)+1, End)
			if kind == Undecided || kind.Proved() && (!atOnce.Proved() || added != addedAtOnce) {
				t.Errorf("%q is %q adding %q in pieces, but %q adding %q at once", text, kind, added, atOnce, addedAtOnce)
			}
			proof := normalise(said)
			proof = proof[max(len(proof)-minProof, 0):]
			if kind.Proved() && !strings.Contains(normalise(text[:len(text)-len(added)]), proof) {
				t.Errorf("%q is %s, with no repeat in what was dropped", text, kind)
			}
		}
	})
}
