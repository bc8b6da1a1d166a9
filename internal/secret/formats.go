package secret

import (
	_ "embed"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:embed formats.tsv
var formatTable string

// A format is one kind of token. Its secret runs from a group of the expression to the end of the match.
type format struct {
	keyword string
	group   int
	// expression is compiled when its keyword is first seen.
	expression func() *regexp.Regexp
}

// modelKeys are those of the model providers that the table lacks, or knows only at one length.
const modelKeys = "model-key\tsk-,xai-,gsk_\t1\t" + `\b((?:c?sk-|xai-|gsk_)[\w-]{20,})`

// formats holds each format under the first letter of each of its keywords.
var formats = sync.OnceValue(func() *[256][]format {
	all := new([256][]format)
	for line := range strings.Lines(formatTable + modelKeys) {
		if columns := strings.Split(strings.TrimSuffix(line, "\n"), "\t"); len(columns) == 4 {
			f := format{expression: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(columns[3]) })}
			f.group, _ = strconv.Atoi(columns[2])
			for f.keyword = range strings.SplitSeq(columns[1], ",") {
				all[f.keyword[0]] = append(all[f.keyword[0]], f)
			}
		}
	}
	return all
})

// places are where a secret of any look stands, as the expression's last group. Each
// begins with a literal, which is looked for first.
var places = sync.OnceValue(func() (all []*regexp.Regexp) {
	const word, sameCommand = `("[^"\n]+"|'[^'\n]+'|[^\s"';&|]+)`, `\b(?:[^\n;&|]|\\\n)*?\s`
	for _, expression := range []string{
		`://[^/\s:"']*:([^/\s"]+)@`,
		`://([\w-]{20,})(?::[\w-]*)?@`,
		`Bearer ([\w.~+/=-]*\d[\w.~+/=-]*)`,
		`curl` + sameCommand + `(?:-u|--user)[ =]?(?:"[^\s:"]*:([^"\n]+)|'[^\s:']*:([^'\n]+)|[^\s:]*:([^\s"';&|]+))`,
		`mysql\w*` + sameCommand + `-p` + word,
		` login` + sameCommand + `-p +` + word,
		`sshpass +-p *` + word,
		`-----BEGIN[ A-Z0-9]*PRIVATE KEY[ A-Z]*-----\s*((?:[\w+/=:,]|-?\s|-\w|\\[nr]){16,})`,
	} {
		all = append(all, regexp.MustCompile(expression))
	}
	return all
})

// findFormats finds the tokens of well-known formats, and the secrets in well-known places.
func findFormats(text string) (spans []span) {
	for _, place := range places() {
		if literal, _ := place.LiteralPrefix(); !strings.Contains(text, literal) {
			continue
		}
		for _, m := range place.FindAllStringSubmatchIndex(text, -1) {
			m = slices.DeleteFunc(m, func(at int) bool { return at < 0 })
			start, end := m[len(m)-2], m[len(m)-1]
			if isQuote(text[start]) && end-start > 2 && text[end-1] == text[start] {
				start, end = start+1, end-1
			}
			if !standsIn(text[start:end]) {
				spans = append(spans, span{start, end})
			}
		}
	}
	// Expressions are slow, and most text has no word that could be a token.
	const minRun, minLongWord = 8, 16
	for i := 0; i < len(text); i++ {
		end := skip(text, i, isAlnum)
		if end-i >= minLongWord || end-i >= minRun && random(text[i:end]) {
			word := span{skipBack(text, i, inToken), skip(text, end, inToken)}
			spans, end = append(spans, tokensIn(text, word)...), word.end
		}
		i = end
	}
	return spans
}

func inToken(c byte) bool { return isNameByte(c) || c == '+' || c == '/' || c == '=' || c == '~' }

// tokensIn tries on one word the formats whose keyword is in it, or shortly before it.
func tokensIn(text string, word span) (spans []span) {
	const reach, minToken, maxToken = 48, 16, 4 << 10
	if word.end-word.start < minToken {
		return nil
	}
	from := max(word.start-reach, 0)
	to := min(word.end, word.start+maxToken)
	window, lower := text[from:min(to+reach, len(text))], strings.ToLower(text[from:to])
	var tried []*regexp.Regexp
	all, v := formats(), text[word.start:to]
	for i := 0; i+1 < len(lower); i++ {
		for _, f := range all[lower[i]] {
			// Two letters are in many a long name.
			if f.keyword[1] != lower[i+1] || !strings.HasPrefix(lower[i:], f.keyword) || len(f.keyword) == 2 && !random(v) || slices.Contains(tried, f.expression()) {
				continue
			}
			tried = append(tried, f.expression())
			for _, m := range f.expression().FindAllStringSubmatchIndex(window, -1) {
				if len(m) > 2*f.group && m[2*f.group] >= 0 {
					m[0] = m[2*f.group]
				}
				// A token may be longer than its format knows.
				spans = append(spans, span{from + m[0], skip(text, from+m[1], isWordByte)})
			}
		}
	}
	// As in "aws configure set aws_secret_access_key x", or getenv("API_KEY", "x").
	end := skipBack(text, word.start, func(c byte) bool { return isBlank(c) || isQuote(c) || c == ',' })
	if random(v) && hintOf(text[skipBack(text, end, isNameByte):end]) == isSecret && !standsIn(v) && !strings.Contains(strings.TrimRight(v, "="), "=") {
		spans = append(spans, word)
	}
	return spans
}
