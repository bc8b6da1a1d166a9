package secret

import (
	"net"
	"regexp"
	"strings"
)

// MaxFile is the size of the largest file that is read for its values.
const MaxFile = 1 << 20

var (
	// setting matches a line of a .env, INI, TOML or YAML file, also one that is commented out.
	setting = regexp.MustCompile(`^[#;\s-]*(?:export\s+|set\s+)?["']?([\w./@-]+|//\S+:_\w+)["']?\s*(?:=|:\s)\s*(.*)$`)
	// publicBlock matches what a PEM file has beside its keys.
	publicBlock = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*(?:CERTIFICATE|PUBLIC KEY)[A-Z ]*-----[^-]*`)
)

// AddFile adds the values in the content of a file that [HoldsSecrets], whatever its syntax.
func (s *Set) AddFile(content string) {
	if strings.Contains(content, "\x00") {
		return
	}
	content = strings.TrimSpace(strings.TrimPrefix(content, "\ufeff"))
	if !strings.ContainsAny(content, " \t\n=:") {
		s.addSetting("secret", content)
	}
	// Terraform's state names all that it manages, and little of that is secret.
	onlyNamed := strings.Contains(content, `"terraform_version"`)
	for line := range strings.FieldsFuncSeq(publicBlock.ReplaceAllString(content, ""), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		// JSON is read by the line too, since people give it comments and stray commas.
		if line[0] == '{' || onlyNamed || line[0] == '"' && strings.Contains(line, `":`) {
			for _, m := range jsonStrings(line) {
				if !onlyNamed || hintOf(m.name) == isSecret {
					s.addSetting(m.name, m.text)
				}
			}
		} else if m := setting.FindStringSubmatch(line); m != nil && strings.Trim(m[2], "=") != "" {
			s.addSetting(m[1], unquoted(m[2]))
		} else {
			s.addWords(line)
		}
	}
}

// AddKeys adds the private keys in any file, of which a diff may show some lines without the first.
func (s *Set) AddKeys(content string) {
	if s != nil && strings.Contains(content, "PRIVATE KEY") {
		s.learn(content, throughEscapes(content, findFormats))
	}
}

func (s *Set) addSetting(name, value string) {
	inside := throughEscapes(value, evident)
	s.learn(value, inside)
	if !standsIn(value) && !strings.HasPrefix(value, "-----BEGIN") && (hintOf(name) == isSecret || len(inside) == 0 && !isPlain(name, value)) {
		s.add(value)
		s.add(backslashes.undo(value))
	}
}

// isPlain reports whether a line of a secret file is a mere setting. What else stands there is taken for a secret.
func isPlain(name, value string) bool {
	const short, longestWord = 8, len("development")
	switch {
	case len(value) < short || !wordy(value):
		return len(value) < short
	case hintOf(name) == isSetting || isAddress(value) || net.ParseIP(value) != nil:
		return true
	}
	return len(value) <= longestWord && skip(value, 0, isLetter) == len(value)
}

// addWords takes a line with no name: of a key, a .netrc, a .pgpass, or a file that is one token.
func (s *Set) addWords(line string) {
	if strings.HasPrefix(line, "-----") || strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
		return
	}
	words := strings.Fields(line)
	for i, word := range words {
		name := ""
		switch {
		case i > 0 && line[0] != '#':
			name = words[i-1]
		case len(words) == 1 && strings.Count(word, ":") >= 4:
			name, word = "password", strings.SplitN(word, ":", 5)[4]
		}
		if word = strings.Trim(word, `"',`); len(words) == 1 && !strings.HasSuffix(word, ":") && !strings.HasSuffix(word, "_KEY=") || hintOf(name) == isSecret || random(word) {
			s.addSetting(name, word)
		}
	}
}

// unquoted returns a setting's value without its quotes or its comment.
func unquoted(value string) string {
	if quote := value[0]; isQuote(quote) {
		end := 1
		for ; end < len(value) && value[end] != quote; end++ {
			if value[end] == '\\' && quote == '"' && end+1 < len(value) {
				end++
			}
		}
		return value[1:end]
	}
	value, _, _ = strings.Cut(value, " #")
	return strings.TrimSpace(value)
}
