package seam

import (
	"strconv"
	"strings"
	"testing"
)

// feed gives j the text in pieces of step bytes, and returns its verdict with the text that it lets through.
func feed(j *Join, text string, step int, last Next) (Kind, string) {
	kind, skip := Undecided, 0
	for n := step; n < len(text) && kind == Undecided; n += step {
		kind, skip = j.Feed(text[:n], More)
	}
	if kind == Undecided {
		kind, skip = j.Feed(text, last)
	}
	if !kind.Proved() {
		return kind, ""
	}
	filter := j.Filter()
	for rest := text[skip:]; rest != ""; rest = rest[min(step, len(rest)):] {
		if !filter.Feed(rest[:min(step, len(rest))]) {
			return Parroted, ""
		}
	}
	return kind, text[skip : len(text)-filter.Marker()]
}

func asked(delivered string) *Join { return AfterMessage(delivered, false) }

const (
	prose = "The outage began when a certificate expired. Nobody was paged, because the alert that watches the gateway had been muted since"
	code  = "Retry like this:\n\n```go\nfor attempt := range limit {\n\tif err = send(ctx, batch); err == nil {\n\t\tmetrics.Delivered.Add(batch."
	done  = "I renamed the column and moved the index. The migration runs in two seconds."
	han   = "我检查了部署脚本，发现问题出在健康检查上。容器还没有启动完成，负载均衡器就已经开始"
)

type joinCase struct {
	name, delivered string
	text            string // § stands for the quoted words
	last            Next
	kind            Kind
	added           string
}

func check(t *testing.T, open func(string) *Join, cases []joinCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if c.last == More {
				c.last = End
			}
			text := strings.ReplaceAll(c.text, "§", Quote(c.delivered))
			for _, step := range []int{1, 7, len(text) + 1} {
				if kind, added := feed(open(c.delivered), text, step, c.last); kind != c.kind || added != c.added {
					t.Errorf("in pieces of %d: %q adding %q, want %q adding %q", step, kind, added, c.kind, c.added)
				}
			}
		})
	}
}

func TestARepeatIsFoundAndDropped(t *testing.T) {
	check(t, asked, []joinCase{
		{"the quote", prose, "§ March.", End, Anchored, " March."},
		{"after blank lines", prose, "\n\n§ March.", End, Anchored, " March."},
		{"in a word", prose[:len(prose)-2], "§ce March.", End, Anchored, "ce March."},
		{"in a number", "After the refunds the total for this quarter is 41", "§,900.", End, Anchored, ",900."},
		{"in a character", han + "转"[:2], "§转发请求。", End, Anchored, "转发请求。"[2:]},
		{"a wrapped comment", "```py\n# Lower the case to make the", "§\n# count fair.", End, Anchored, "\n# count fair."},
		{"a greeting", "Dear Sir or Madam,", "§\n\nThank you.", End, Anchored, "\n\nThank you."},
		{"the end of a list without stops", "- Run the tests\n- Review the code, to see that it does what was asked for", "§\n\nThen ship.", End, Anchored, "\n\nThen ship."},
		{"a file name after an article", "The key is then read from the", "§ .env file.", End, Anchored, " .env file."},
		{"two letters", "We", "We moved it.", End, Anchored, " moved it."},
		{"the whole text", prose, prose + " March.", End, Restart, " March."},
		{"the whole text after an apology", prose, "Sorry, here it is again:\n\n" + prose + " March.", End, Restart, " March."},
		{"the sentence", prose, prose[45:] + " March.", End, Overlap, " March."},
		{"an apology", prose, "My apologies. § March.", End, Loose, " March."},
		{"an unknown courtesy", prose, "Pardon me. § March.", End, Loose, " March."},
		{"a German apology", prose, "Entschuldigung, hier geht es weiter:\n\n§ March.", End, Loose, " March."},
		{"a Chinese apology", han, "抱歉，我继续：\n§转发请求。", End, Loose, "转发请求。"},
		{"reasoning that has the quote", prose, "<think>It ended in § so I go on.</think>\n§ March.", End, Loose, " March."},
		{"a capital", prose, "Watches the gateway had been muted since March.", End, Loose, " March."},
		{"wrapped lines", prose, "watches the gateway\nhad been  muted since March.", End, Loose, " March."},
		{"an ellipsis", prose, "… § March.", End, Loose, " March."},
		{"curly quotes", prose, "“§” March.", End, Loose, " March."},
		{"bold in quotes", prose, `"**§**" March.`, End, Loose, " March."},
		{"backticks", prose, "`§` March.", End, Loose, " March."},
		{"the tags", prose, "<last_words>§</last_words> March.", End, Loose, " March."},
		{"only the closing tag", prose, "§</last_words> March.", End, Anchored, " March."},
		{"corner brackets", han, "「§」转发请求。", End, Loose, "转发请求。"},
		{"a reopened fence", code, "```go\n§Len())\n```", End, Loose, "Len())\n```"},
	})
}

func TestAContinuationWithoutProofFails(t *testing.T) {
	const branch = "\tif err != nil {\n\t\treturn nil, fmt.Errorf(\"cannot open the store: %w\", err"
	const row = ": close the valve and wait until the gauge is at zero."
	check(t, asked, []joinCase{
		{"straight on", prose, " March.", End, Unanchored, ""},
		{"too few words", prose, "gateway had been muted since March.", End, Unanchored, ""},
		{"a refusal", prose, "I cannot continue with that.", End, Unanchored, ""},
		{"other words", prose, "The outage started when a certificate had expired. Nobody got paged, as the alert for the gateway was muted.", End, Unanchored, ""},
		{"a short text after a preamble", "We", "Sure. We moved it.", End, Unanchored, ""},
		{"another division of words", "I t", "It is late.", End, Unanchored, ""},
		{"a tail that occurs twice", "Copy the file to the backup host, then check the file to the backup host", "the file to the backup host again.", End, Unanchored, ""},
		{"more of a pattern", "The mask is [" + strings.Repeat("0, ", 30) + "0", strings.Repeat("0, ", 40) + "0]", End, Unanchored, ""},
		{"the same words in the next branch", "```go\ns, err := open(a)\n" + branch, ")\n\t}\ns, err = open(b)\n" + branch + ")\n", End, Unanchored, ""},
		{"the same words in the next row", "Do these in order, please.\nTank A" + row, "Tank B" + row + "\nTank C" + row, End, Unanchored, ""},
		{"an apology, then the next row", "Do these in order, please.\nTank A" + row, "Sorry. Tank B" + row + "\nTank C" + row, End, Unanchored, ""},
		{"the next turn of a pattern, in a word", "Chant: we shall not be moved from this place, we sh", "all not be moved from this place, we shall not.", End, Unanchored, ""},
		{"the next turn of a pattern", "Chant: we shall not be moved from this place or any other, we", " shall not be moved from this place or any other, we shall not.", End, Unanchored, ""},
		{"a list item left at a comma", "2. **Tests**: Conduct thorough unit testing of each part,", "§\n\nThis list has four things.", End, Misfit, ""},
		{"a sentence left open in a list of sentences", "1. Run the tests.\n2. Review the code, to see that it meets the desired functionality", "§\n\nOnce more:", End, Misfit, ""},
		{"a full stop after a conjunction", "Begin with the server's logs. Open a terminal or", "§.", End, Unfinished, ""},
		{"the words again and again", "A database index, when properly implemented, improves", "§ \n\n§ \n\n§", End, Misfit, ""},
		{"quotes around it all", prose, `"§ March."`, End, Misfit, ""},
		{"tags around it all", prose, "<last_words>§ March.", End, Misfit, ""},
		{"other tags", prose, "<answer>\n§ March.</answer>", End, Unanchored, ""},
		{"bold that opens inside", prose, "watches the gateway had been **muted since March**.", End, Unanchored, ""},
		{"a block quote", prose, "> §\n> March.", End, Unanchored, ""},
		{"a fence around plain text", prose, "```\n§ March.\n```", End, Misfit, ""},
		{"a fence around the quote", code, "```go\n§\n```\nThat retries.", End, Misfit, ""},
		{"code moved to the margin", code, "```go\nmetrics.Delivered.Add(batch.Len())\nbreak\n```", End, Unanchored, ""},
		{"a missing mark", "Set the variable that the loader reads first, APP_", "the variable that the loader reads first, APPHOME.", End, Unanchored, ""},
		{"a sentence about the quote", prose, `I stopped at "§". It was March.`, End, Misfit, ""},
		{"a closing quote that may be the text's", `She wrote "the gateway has been quiet for the whole of the night`, `"§" and left.`, End, Misfit, ""},
		{"no space after a wrapper", prose, "<last_words>§</last_words>March.", End, Misfit, ""},
		{"dots on both sides", prose, "...§... March.", End, Misfit, ""},
		{"dots after", prose, "§...", End, Unfinished, ""},
		{"a new paragraph in mid-sentence", prose, "§\n\nMarch was the month.", End, Misfit, ""},
		{"the quote again", prose, "§ § March.", End, Misfit, ""},
		{"the quote, then the whole", prose, "§ " + prose + " March.", End, Misfit, ""},
		{"endless reasoning", prose, "<think>§ March.", End, Unanchored, ""},
	})
}

func TestSpaceAtTheCutIsDeliveredOnce(t *testing.T) {
	check(t, asked, []joinCase{
		{"a space", prose + " ", "§ March.", End, Anchored, "March."},
		{"half a blank line", done + "\n", "§\n\nNext.", End, Anchored, "\nNext."},
		{"half an indent", "if ready:\n  ", "§\n    go()", End, Anchored, "  go()"},
		{"a space for a blank line", done + "\n\n", "§ Next.", End, Anchored, "Next."},
		{"a line break for a blank line", "x = 1\n\n", "§\n  y = 2", End, Anchored, "  y = 2"},
		{"less indent than the agent has", "if ready:\n    ", "§\n  go()", End, Misfit, ""},
		{"a number that grows", "It takes 12 ", "§5 ms.", End, Misfit, ""},
		{"a line that goes on", "x = 1\n", "§ + 2", End, Misfit, ""},
	})
}

func TestAddingNothing(t *testing.T) {
	check(t, asked, []joinCase{
		{"to a finished text", done, "§\n", End, Unfinished, ""},
		{"to a sentence", prose, "§", End, Unfinished, ""},
		{"but a full stop", prose, "§.", End, Unfinished, ""},
		{"but markup", done, "§\n\n---\n", End, Unfinished, ""},
		{"after the whole text", done, done, End, Unfinished, ""},
		{"with no quote", done, "", End, Unanchored, ""},
		{"to a sentence, before a call", prose, "§", Call, Unfinished, ""},
		{"to a code block, before a call", code, "§", Call, Unfinished, ""},
		{"but a call", "I will look:", "", Call, NothingAdded, ""},
		{"but a full stop and a call", "I will look", "§.", Call, Anchored, "."},
		{"at the limit, in the quote", prose, Quote(prose)[:9], Cutoff, NothingAdded, ""},
		{"at a refusal", prose, "", Cutoff, NothingAdded, ""},
		{"at the limit, after other words", prose, "Let me see", Cutoff, Unanchored, ""},
	})
	check(t, func(delivered string) *Join { return AfterMessage(delivered, true) }, []joinCase{
		{"before a lost call", "Reading it now", "§", Call, NothingAdded, ""},
		{"but talk of a lost call", "Reading it now", "Let me try that again.", Call, NothingAdded, ""},
		{"and no call", "Reading it now", "I cannot.", End, Unanchored, ""},
	})
}

func TestTheMarker(t *testing.T) {
	check(t, asked, []joinCase{
		{"after the quote", done, "§" + marker, End, NothingAdded, ""},
		{"on a line of its own", done, "§\n\n" + marker + "\n", End, NothingAdded, ""},
		{"alone", done, " " + marker, End, NothingAdded, ""},
		{"alone, after reasoning", done, "<think>It is whole.</think>" + marker, End, NothingAdded, ""},
		{"after the whole text", done, done + marker, End, NothingAdded, ""},
		{"after a full stop", prose, "§. " + marker, End, Anchored, "."},
		{"after the end of a code block", code, "§\n```\n" + marker, End, Anchored, "\n```"},
		{"after more words", prose, "§ March.\n" + marker, End, Anchored, " March."},
		{"before a call", prose, "§" + marker, Call, NothingAdded, ""},
		{"with a space in it", done, "§<answer_complete />", End, NothingAdded, ""},
		{"as a pair of tags", done, "§<answer_complete></answer_complete>", End, NothingAdded, ""},
		{"cut by the limit", prose, "§ March. <answer_co", Cutoff, Anchored, " March."},
		{"a bracket of the answer's own", prose, "§ March <", End, Anchored, " March <"},
		{"another tag", prose, "§ <answer>March</answer>", End, Anchored, " <answer>March</answer>"},

		{"half of it", done, "§<answer_co", End, Unfinished, ""},
		{"only its opening tag", done, "§<answer_complete>", End, Unfinished, ""},
		{"in an open code block", code, "§" + marker, End, Unfinished, ""},
		{"after other words", prose, " March." + marker, End, Unanchored, ""},
		{"only in reasoning", done, "<think>" + marker + "</think>§", End, Unfinished, ""},
		{"before more words", done, "§" + marker + " Is that right?", End, Parroted, ""},
		{"as a word of the answer", code, "§Len())\nanswer_complete = true", End, Parroted, ""},
		{"in backticks", done, "§ `" + marker + "`", End, Parroted, ""},
	})
}

func TestPrefill(t *testing.T) {
	either := []joinCase{
		{"straight on", prose, " March.", End, Exact, " March."},
		{"the trimmed space", "if ready:\n  ", "\n    go()", End, Exact, "  go()"},
		{"without the trimmed space", "It takes 12 ", "5 ms.", End, Misfit, ""},
		{"nothing more", done, "", End, Unfinished, ""},
		{"only a full stop", prose, ".", End, Unfinished, ""},
		{"only a call", done, "", Call, NothingAdded, ""},
	}
	check(t, func(delivered string) *Join { return AfterPrefill(delivered, false) }, append(either,
		joinCase{"no echo is expected", "ha", "haha", End, Exact, "haha"}))
	check(t, func(delivered string) *Join { return AfterPrefill(delivered, true) }, append(either,
		joinCase{"an echo", prose + " ", prose + " March.", End, Exact, "March."},
		joinCase{"the same first word", done + " ", " I checked.", End, Exact, "I checked."},
		joinCase{"an echo that strays", prose, prose[:60] + " woken.", End, Reworded, ""}))
}

func TestReplay(t *testing.T) {
	check(t, AfterReplay, []joinCase{
		{"the same bytes", `{"a": `, `{"a": 1}`, End, Restart, "1}"},
		{"other spacing", `{"a": `, `{"a":1}`, End, Reworded, ""},
		{"too short", `{"a": 1`, `{"a"`, End, Reworded, ""},
		{"stopped by the limit", `{"a": 1`, `{"a"`, Cutoff, NothingAdded, ""},
	})
}

func TestAnObedientModelIsNotKeptWaiting(t *testing.T) {
	if kind, _ := asked(prose).Feed(Quote(prose)+" March", More); kind != Anchored {
		t.Errorf("got %q", kind)
	}
}

func TestAVerdictComesWithinABound(t *testing.T) {
	for _, c := range []struct {
		opening, unit string
		bound         int
	}{
		{"", "and so on ", 1 << 10}, {"", " ", 5 << 10}, {"", "*", 5 << 10}, {Quote(prose), "\n", 5 << 10}, {"<think>", "hm ", 33 << 10},
	} {
		text := c.opening + strings.Repeat(c.unit, c.bound/len(c.unit))
		if kind, _ := feed(asked(prose), text, 5, More); kind.Problem() == "" {
			t.Errorf("%q and %d bytes of %q: %q", c.opening, c.bound, c.unit, kind)
		}
	}
}

func TestTheMessageIsKeptOut(t *testing.T) {
	for _, c := range []struct{ delivered, text, safe string }{
		{prose, " March.\nPlease finish it. Your", " March."},
		{code, "Len())</last_words>", "Len())"},
		{prose, " March. Please finish the report, as 1 < 2.", " March. Please finish the report, as 1 < 2."},
		{"It sends <last_words", "> and <last_words> again.", "> and <last_words> again."},
	} {
		f, safe := asked(c.delivered).Filter(), ""
		for i := 0; i < len(c.text) && f.Feed(c.text[i:i+1]); i++ {
			safe = c.text[:i+1-f.Pending()]
		}
		if safe != c.safe {
			t.Errorf("of %q, %q was let through", c.text, safe)
		}
	}
}

func TestMessage(t *testing.T) {
	m := Message(prose+" ", []string{"read", "", "grep", "read"})
	for _, want := range []string{"<last_words>watches the gateway had been muted since</last_words>", "a tool call (read, grep)"} {
		if !strings.Contains(m, want) {
			t.Errorf("%q lacks %q", m, want)
		}
	}
	if m := Message(prose, nil); strings.Contains(m, "tool") || !strings.Contains(m, marker) {
		t.Errorf("no call was lost: %q", m)
	}
}

// BenchmarkRestart feeds a long answer again, a token at a time.
func BenchmarkRestart(b *testing.B) {
	var long strings.Builder
	for i := 0; long.Len() < 256<<10; i++ {
		long.WriteString("Line " + strconv.Itoa(i) + " of the answer.\n")
	}
	for name, preamble := range map[string]string{"exact": "", "loose": "Sorry. "} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(long.Len()))
			for b.Loop() {
				if kind, _ := feed(asked(long.String()), preamble+long.String()+"More.", 4, End); kind != Restart {
					b.Fatal(kind)
				}
			}
		})
	}
}
