package secret

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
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
	if strings.HasPrefix(content, "{") && gjson.Valid(content) {
		// Terraform's state names all that it manages, and little of that is secret.
		s.addJSON("", gjson.Parse(content), gjson.Get(content, "terraform_version").Exists())
		return
	}
	if !strings.ContainsAny(content, " \t\n=:") {
		s.addSetting("secret", content)
	}
	for line := range strings.Lines(publicBlock.ReplaceAllString(content, "")) {
		line = strings.TrimSpace(line)
		if m := setting.FindStringSubmatch(line); m != nil && strings.Trim(m[2], "=") != "" {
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

func (s *Set) addJSON(name string, value gjson.Result, onlyNamed bool) {
	if value.Type == gjson.JSON {
		for key, member := range value.ForEach {
			if key.Str != "" {
				name = key.Str
			}
			s.addJSON(name, member, onlyNamed)
		}
	} else if !onlyNamed || hintOf(name) == isSecret {
		s.addSetting(name, value.String())
	}
}

func (s *Set) addSetting(name, value string) {
	inside := throughEscapes(value, evident)
	s.learn(value, inside)
	if !standsIn(value) && !strings.HasPrefix(value, "-----BEGIN") && (hintOf(name) == isSecret || len(inside) == 0 && !ordinary(value)) {
		s.add(value)
		s.add(backslashes.undo(value))
	}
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
