package secret

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Arguments masks the whole arguments of a tool call, which stay JSON if they were. What they
// write to a file that [HoldsSecrets] is masked whole. The secrets in them are known from now on.
func (s *Set) Arguments(arguments string) string {
	// The relay keeps only so much of a huge call, and a model may stop in the middle of one.
	trimmed := strings.TrimSpace(arguments)
	return s.arguments(arguments, strings.HasPrefix(trimmed, "{") && !gjson.Valid(trimmed))
}

// CutArguments is [Set.Arguments] for those that were cut short before they were masked.
// Their end may be the start of a secret, and the path that they write to may be lost.
func (s *Set) CutArguments(arguments string) string { return s.arguments(arguments, true) }

func (s *Set) arguments(arguments string, cut bool) string {
	if s == nil {
		return arguments
	}
	members := stringsIn(arguments)
	hasPath := slices.ContainsFunc(members, member.isPath)
	hidden := cut && !hasPath || slices.ContainsFunc(members, func(m member) bool { return m.isPath() && HoldsSecrets(m.text) })
	var spans []span
	for i, m := range members {
		var found []span
		switch h := hintOf(m.name); {
		case hidden && m.isContent():
			if found = []span{{0, len(m.text)}}; hasPath {
				s.AddFile(m.text)
			}
		case !standsIn(m.text) && (h == isSecret || h == maybeSecret && random(m.text) || i > 0 && isOptionValue(members[i-1].text, m.text)):
			found = []span{{0, len(m.text)}}
			s.learn(m.text, found)
		default:
			found = throughEscapes(m.text, func(text string) []span {
				told := evident(text)
				s.learn(text, told)
				return append(told, s.findWritten(text, cut && !hasPath)...)
			})
		}
		if cut && m.end == len(arguments) {
			found = append(found, lastWord(m.text))
		}
		if m.name != "" {
			found = backslashes.locate(arguments[m.start:m.end], found)
		}
		spans = append(spans, shift(found, m.start)...)
	}
	return replace(arguments, append(slices.DeleteFunc(spans, func(s span) bool { return s.start == s.end }), s.find(arguments)...))
}

func lastWord(text string) span {
	return span{skipBack(text, len(text), func(c byte) bool { return c > ' ' }), len(text)}
}

// A member is a string in a call's arguments. One without a name is all of arguments that are not JSON.
type member struct {
	span
	name, text string
}

func stringsIn(arguments string) []member {
	if !strings.HasPrefix(strings.TrimSpace(arguments), "{") {
		return []member{{span: span{0, len(arguments)}, text: arguments}}
	}
	return jsonStrings(arguments)
}

// jsonStrings returns the string values in JSON at any depth. It may be cut short.
func jsonStrings(text string) (members []member) {
	name := "?"
	for i := 0; i < len(text); i++ {
		if text[i] != '"' {
			continue
		}
		start := i + 1
		for i = start; i < len(text) && text[i] != '"'; i++ {
			if text[i] == '\\' && i+1 < len(text) {
				i++
			}
		}
		raw := text[start:i]
		if raw != "" && i < len(text) && strings.HasPrefix(strings.TrimSpace(text[i+1:]), ":") {
			name = raw
		} else {
			members = append(members, member{span{start, i}, name, backslashes.undo(raw)})
		}
	}
	return members
}

func (m member) isPath() bool {
	last := ""
	for word := range wordsOf(m.name) {
		last = word
	}
	return slices.Contains([]string{"path", "paths", "file", "files", "filename", "filepath", "target", "destination"}, strings.ToLower(last))
}

// isContent is false only for what is known to be no part of a file.
func (m member) isContent() bool {
	return !m.isPath() && !slices.Contains([]string{"", "command", "cmd", "script", "code", "description", "pattern", "glob", "output_mode", "type", "workdir"}, m.name)
}

func isOptionValue(option, value string) bool {
	return strings.HasPrefix(option, "-") && skip(option, 0, isNameByte) == len(option) && !strings.HasPrefix(value, "-") && isOptionSecret(option, value)
}

// Command masks a command line. The secrets in it are known from now on.
func (s *Set) Command(argv []string) []string {
	if s == nil {
		return argv
	}
	masked := make([]string, len(argv))
	for i, word := range argv {
		option, value, joined := strings.Cut(word, "=")
		if !joined || !strings.HasPrefix(option, "-") {
			option, value = argv[max(i-1, 0)], word
		}
		if isOptionValue(option, value) && !standsIn(value) {
			s.add(value)
			masked[i] = strings.TrimSuffix(word, value) + Mask
		} else {
			s.learn(word, throughEscapes(word, evident))
		}
	}
	for i, word := range argv {
		if masked[i] == "" {
			masked[i] = s.Text(word)
		}
	}
	return masked
}

// CutText is [Set.Text] for a text whose last word may be the start of a secret.
func (s *Set) CutText(text string) string {
	if s == nil {
		return text
	}
	return s.Text(text[:lastWord(text).start])
}
