package secret

import (
	"iter"
	"regexp"
	"slices"
	"strings"
)

var (
	// target matches a redirection, with its file.
	target = regexp.MustCompile(`(?:(?:^|[^-=])>|\btee(?: +-+\w+)* )\s*((?:"[^"\n]*"|'[^'\n]*'|[^\s"';&|<>()\\])+)`)
	// printed matches what a command prints.
	printed = regexp.MustCompile(`(?:\becho|\bprintf|<<<)(?: +-\w+)* *((?:"(?:[^"\\]|\\.)*(?:"|$)|'[^']*(?:'|$)|\\.|[^\n;&|<>"'\\])+)`)
	hereDoc = regexp.MustCompile(`<<-? *["'\\]?(\w+)`)
	// patched matches the line before a file's changes, as apply_patch and diff write it.
	patched = regexp.MustCompile(`(?m)^(?:\*\*\* (?:\w+ File|Move to): |\+\+\+ |\*\*\* End Patch|diff --git )([^\t\r\n]*)\r?\n?`)
	// exported matches a variable's value in the midst of code.
	exported = regexp.MustCompile(`\b([A-Z][A-Z0-9_]*)=["']?([^\s"'\\]+)`)
)

// findWritten finds what a command, a script or a patch writes to files that hold secrets, and adds
// their values. If the text is cut, it may go on to name such a file.
func (s *Set) findWritten(text string, cut bool) (spans []span) {
	spans = patchesOfSecrets(text)
	edits := cut
	for line := range linesWith(text, ">", "tee ") {
		if head := text[line.start:line.end]; redirectsToSecrets(head) {
			edits = true
			if m := hereDoc.FindStringSubmatch(head); m != nil && !strings.Contains(head, "<<<") && line.end < len(text) {
				spans = append(spans, hereDocAt(text, line.end+1, m[1]))
			}
		}
	}
	for line := range linesWith(text, "sed -", "perl -", "open(", "write_text(", "writeFile") {
		words := strings.FieldsFunc(text[line.start:line.end], func(r rune) bool { return strings.ContainsRune(" \t\"'`(),;", r) })
		edits = edits || slices.ContainsFunc(words, HoldsSecrets)
	}
	if edits {
		for _, m := range printed.FindAllStringSubmatchIndex(text, -1) {
			rest := text[m[1]:skip(text, m[1], inLine)]
			if command, _, _ := strings.Cut(strings.ReplaceAll(rest, "&&", ";"), ";"); redirectsToSecrets(command) || cut && m[1] >= len(text)-1 {
				spans = append(spans, span{m[2], skipBack(text, m[3], isBlank)})
			}
		}
		// Code can write a file in more ways than can be told apart.
		for _, m := range exported.FindAllStringSubmatchIndex(text, -1) {
			if value := text[m[4]:m[5]]; !ordinary(value) && !standsIn(value) {
				s.addSetting(text[m[2]:m[3]], value)
			}
		}
	}
	spans = slices.DeleteFunc(spans, func(at span) bool { return at.start >= at.end })
	for _, at := range spans {
		content := text[at.start:at.end]
		s.AddFile(strings.ReplaceAll("\n"+backslashes.undo(unquoted(content)), "\n+", "\n"))
	}
	return spans
}

// linesWith yields each line of a text once for each of the parts that it holds.
func linesWith(text string, parts ...string) iter.Seq[span] {
	return func(yield func(span) bool) {
		inside := func(c byte) bool { return c != '\n' }
		for _, part := range parts {
			for line := (span{}); ; {
				at := strings.Index(text[line.end:], part)
				if at < 0 {
					break
				}
				at += line.end
				if line = (span{skipBack(text, at, inside), skip(text, at, inside)}); !yield(line) {
					return
				}
			}
		}
	}
}

func redirectsToSecrets(line string) bool {
	return slices.ContainsFunc(target.FindAllStringSubmatch(line, -1), func(m []string) bool { return HoldsSecrets(strings.Trim(m[1], `"'`)) })
}

func hereDocAt(text string, start int, delimiter string) span {
	end := start
	for line := range strings.Lines(text[start:]) {
		if strings.Trim(line, " \t\r\n\"')") == delimiter {
			return span{start, end - 1}
		}
		end += len(line)
	}
	return span{start, end}
}

func patchesOfSecrets(text string) (spans []span) {
	if !strings.Contains(text, "*** ") && !strings.Contains(text, "+++ ") {
		return nil
	}
	headers := append(patched.FindAllStringSubmatchIndex(text, -1), []int{len(text) + 1})
	for i, m := range headers[:len(headers)-1] {
		if HoldsSecrets(text[m[2]:m[3]]) {
			spans = append(spans, span{m[1], headers[i+1][0] - 1})
		}
	}
	return spans
}
