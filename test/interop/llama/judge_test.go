//go:build interop

package llama

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"agent-sidecar/internal/probe"
	"agent-sidecar/proxy"
	"agent-sidecar/recovery"
)

var (
	marker   = regexp.MustCompile(`\s*</?answer_complete[^>]*>?\s*|\s*(</a|<an)[a-z_]*$`)
	nextWord = regexp.MustCompile(`^ \pL+ `)
)

// letters is all of a text that a repeat must keep.
func letters(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			return unicode.ToLower(c)
		}
		return -1
	}, strings.NewReplacer("<last_words>", "", "</last_words>", "").Replace(text))
}

// judge holds a trial to the manual's promises, by what the model sent and what the agent got. It shares no code with the seam.
func judge(trial probe.Trial, method proxy.Method) error {
	n := len(trial.Recoveries)
	if n == 0 || n > recovery.DefaultAttempts || trial.Outcome == probe.Failed && n < recovery.DefaultAttempts {
		return errors.New("the budget was overspent, or a request given up before it was spent")
	}
	first, last := trial.Recoveries[0], trial.Recoveries[n-1]
	switch said := strings.TrimSpace(trial.Before); {
	case said == "" && first.Method != proxy.MethodOriginal:
		return errors.New("the agent had no text, and the request was not sent again as it was")
	case said == "":
		return nil
	case trial.Task != probe.Tool && first.Method != method:
		return errors.New("the route's method was not used")
	case trial.Task != probe.Tool && first.Failure != "" && goesOn(first, trial.Before):
		return errors.New("a recovery that went straight on was refused")
	case trial.Outcome == probe.Failed:
		return nil
	case n > 1 && strings.Contains(first.Failure, "tool call") && trial.Arguments == "" && trial.FinishReason != "length":
		return errors.New("a tool call was lost")
	case letters(trial.After) == "" && trial.Arguments == "" && trial.FinishReason != "length" && !strings.Contains(last.Text, "answer_complete"):
		return errors.New("a recovery that added nothing passed as a whole answer")
	case slices.ContainsFunc(trial.Recoveries, func(r probe.Recovery) bool { return r.Failure != "" && r.Delivered }):
		return nil // the last recovery was joined to more than Before
	}
	return joinedOnce(trial, last)
}

// goesOn reports whether a recovery plainly adds a word to the delivered text.
func goesOn(r probe.Recovery, before string) bool {
	rest, repeated := strings.CutPrefix(r.Text, before)
	return (repeated || r.Method == proxy.MethodPrefill) && r.Seam != "parroted" && r.Seam != "misfit" && nextWord.MatchString(rest)
}

// joinedOnce checks that what was dropped of a recovery is a repeat of the delivered text, and that no repeat was kept.
func joinedOnce(trial probe.Trial, last probe.Recovery) error {
	const proof = 12 // letters
	before, sent, after := letters(trial.Before), letters(marker.ReplaceAllString(last.Text, "")), letters(trial.After)
	dropped, ok := strings.CutSuffix(sent, after)
	switch {
	case !ok:
		return errors.New("the text after the cut is not what the model sent")
	case after == "":
		return nil
	case last.Method == proxy.MethodPrefill && dropped == "" && (len(before) < proof || !strings.HasPrefix(after, before)):
		return nil
	case last.Method == proxy.MethodPrefill && dropped != before, !strings.HasSuffix(dropped, before[max(len(before)-proof, 0):]):
		return errors.New("text was doubled or dropped at the cut")
	}
	return nil
}
