package secret

import (
	"regexp"
	"strings"
)

// A gitLine is a section's header, a setting, or any other line of git's configuration.
type gitLine struct {
	// raw is the exact text. Joined, the lines give the file.
	raw      string
	isHeader bool
	// These three describe the section that the line is in. section is in lower case.
	header, section, subsection string
	// key is empty unless the line is a setting.
	key, value string
}

type gitConfig []gitLine

var (
	gitHeader  = regexp.MustCompile(`^[ \t\x{feff}]*(\[([\w.-]+)(?:[ \t]+"((?:[^"\\\n]|\\.)*)")?\])(?:[ \t]*\r?\n)?`)
	gitSetting = regexp.MustCompile(`^[ \t]*([A-Za-z][\w-]*)[ \t]*(?:=((?:"(?:[^"\\\n]|\\\r?\n|\\.)*"|[^"\\\n#;]|\\\r?\n|\\.)*))?.*\n?`)
	gitUnquote = strings.NewReplacer("\\\r\n", "", "\\\n", "", `\\`, `\`, `\"`, `"`, `\n`, "\n", `\t`, "\t", `"`, "")
	gitQuote   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)
)

// parseGitConfig accepts any text, since a file that git would refuse can still hold a credential.
func parseGitConfig(text string) (config gitConfig) {
	var in gitLine
	for text != "" {
		line := in
		if m := gitHeader.FindStringSubmatch(text); m != nil {
			in = gitLine{header: m[1], section: strings.ToLower(m[2]), subsection: m[3]}
			line = in
			line.raw, line.isHeader = m[0], true
		} else if m := gitSetting.FindStringSubmatch(text); m != nil {
			line.raw, line.key, line.value = m[0], m[1], gitUnquote.Replace(strings.TrimSpace(m[2]))
		} else if end := strings.IndexByte(text, '\n'); end >= 0 {
			line.raw = text[:end+1]
		} else {
			line.raw = text
		}
		config, text = append(config, line), text[len(line.raw):]
	}
	return config
}

// name returns the setting's full name, as git compares it.
func (l gitLine) name() string { return l.section + "." + l.subsection + "." + strings.ToLower(l.key) }

// is reports whether the line sets this key, in any subsection of the section.
func (l gitLine) is(section, key string) bool {
	return l.section == section && strings.EqualFold(l.key, key)
}

func (l gitLine) withValue(value string) gitLine {
	text := gitQuote.Replace(value)
	if strings.ContainsAny(value, "#;") || value != strings.TrimSpace(value) {
		text = `"` + text + `"`
	}
	l.value, l.raw = value, "\t"+l.key+" = "+text+"\n"
	return l
}

// without returns c less the lines that drop picks, and the headers of the sections that this empties.
func (c gitConfig) without(drop func(gitLine) bool) (kept gitConfig) {
	for i, l := range c {
		if !drop(l) {
			kept = append(kept, l)
		} else if n := len(kept); n > 0 && kept[n-1].isHeader && (i+1 == len(c) || c[i+1].isHeader) {
			kept = kept[:n-1]
		}
	}
	return kept
}

// values returns those of the settings that pick picks.
func (c gitConfig) values(pick func(gitLine) bool) (values []string) {
	for _, l := range c {
		if pick(l) {
			values = append(values, l.value)
		}
	}
	return values
}

// with returns c and then the line, under a header of its own.
func (c gitConfig) with(l gitLine) gitConfig {
	header := l
	header.raw, header.isHeader, header.key, header.value = l.header+"\n", true, "", ""
	l.raw = strings.TrimSuffix(l.raw, "\n") + "\n"
	if n := len(c); n > 0 && !strings.HasSuffix(c[n-1].raw, "\n") {
		c = append(c, gitLine{raw: "\n"})
	}
	if l.header == "" {
		return append(c, l)
	}
	return append(c, header, l)
}

func (c gitConfig) String() string {
	var text strings.Builder
	for _, l := range c {
		text.WriteString(l.raw)
	}
	return text.String()
}
