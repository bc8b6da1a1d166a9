package secret

import (
	"regexp"
	"slices"
	"strings"
)

// A GitFile is a kind of file in which git keeps credentials.
type GitFile int

// The kinds.
const (
	// GitConfig is in the syntax of git's configuration.
	GitConfig GitFile = iota + 1
	// GitLog quotes URLs, as a reflog or FETCH_HEAD does.
	GitLog
	// GitStore is the file of the credential helper "store", and holds nothing else.
	GitStore
)

// Strip returns a file's text without its credentials. All else keeps its bytes.
func (f GitFile) Strip(text string) string {
	switch f {
	case GitConfig:
		return parseGitConfig(text).stripped().String()
	case GitLog:
		return withoutUserinfo(text)
	default:
		return ""
	}
}

// Merge returns the saved text of a file with the credentials of its local text, in place of any of its own.
func (f GitFile) Merge(saved, local string) string {
	if saved = f.Strip(saved); saved == f.Strip(local) {
		return local
	} else if f != GitConfig {
		return saved
	}
	theirs, mine := parseGitConfig(saved), parseGitConfig(local)
	replaced := func(l gitLine) bool {
		source := l.source()
		if source == "" {
			return false
		}
		same := func(other gitLine) bool {
			return other.key != "" && other.section == l.section && other.source() == source
		}
		values := mine.values(same)
		return values != nil && !slices.Equal(values, theirs.values(same))
	}
	merged := theirs.without(replaced)
	for _, l := range mine {
		switch {
		case l.isHeader:
		case l.isCredential(), replaced(l):
			merged = merged.with(l)
		case l.publicValue() != l.value:
			merged = merged.withUserinfoOf(l)
		}
	}
	return merged.String()
}

// GitIncludes returns the files that a configuration includes, and those in which it has credentials stored, as it names them.
func GitIncludes(text string) (configs, stores []string) {
	for _, l := range parseGitConfig(text) {
		if l.isInclude() {
			configs = append(configs, l.value)
		} else if m := storeHelper.FindStringSubmatch(l.value); m != nil && l.is("credential", "helper") {
			stores = append(stores, strings.Trim(m[1], `"'`))
		}
	}
	return configs, stores
}

var (
	// The groups are the scheme, the userinfo and the host.
	urlWithUser = regexp.MustCompile(`([A-Za-z][A-Za-z0-9+.-]*://)([^/\s"]*)@([^/\s"@]*)`)
	secretKey   = regexp.MustCompile(`(?i)(^pass|smtppass|password|passwd|passphrase|token|secret|api-?key)$`)
	// literal matches a value that a shell command spells out, and does not take from a variable or a program.
	literal     = regexp.MustCompile(`(?i)(?:([\w-]+)=|--(?:password|token) +)["']?[^\s"'$` + "`]")
	storeHelper = regexp.MustCompile(`\bstore\b.*--file[= ]+("[^"]+"|'[^']+'|\S+)`)
)

// withoutUserinfo removes the credentials of the URLs in text. Over HTTP a lone user name can be a token.
func withoutUserinfo(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	return urlWithUser.ReplaceAllStringFunc(text, func(url string) string {
		m := urlWithUser.FindStringSubmatch(url)
		scheme, host := m[1], m[3]
		user, password, hasPassword := strings.Cut(m[2], ":")
		switch {
		case strings.HasPrefix(password, "${"), !hasPassword && strings.HasPrefix(user, "${"):
			return url
		case strings.Contains(strings.ToLower(scheme), "ssh"):
			return scheme + user + "@" + host
		default:
			return scheme + host
		}
	})
}

func (c gitConfig) stripped() gitConfig {
	c = c.without(gitLine.isCredential)
	for i, l := range c {
		if public := l.publicValue(); l.key != "" && (public != l.value || withoutUserinfo(l.raw) != l.raw) {
			c[i] = l.withValue(public)
		}
	}
	return c
}

// isCredential reports whether nothing of the line can be kept.
func (l gitLine) isCredential() bool {
	switch {
	case withoutUserinfo(l.subsection) != l.subsection:
		return true
	case l.isHeader:
		return false
	case l.key == "":
		// A setting that is commented out.
		m := gitSetting.FindStringSubmatch(strings.TrimLeft(l.raw, "#; \t"))
		if m != nil {
			l.key, l.value = m[1], strings.TrimSpace(m[2])
		}
		return withoutUserinfo(l.raw) != l.raw || m != nil && l.isCredential()
	case l.is("credential", "helper"):
		return slices.ContainsFunc(literal.FindAllStringSubmatch(l.value, -1), func(m []string) bool {
			return !slices.Contains([]string{"username", "protocol", "host", "quit", "--file", "--timeout", "--socket", "--profile"}, m[1])
		})
	default:
		return l.value != "" && (strings.EqualFold(l.key, "extraHeader") || secretKey.MatchString(l.key))
	}
}

// publicValue returns the value without the credentials of its URLs.
func (l gitLine) publicValue() string {
	if strings.EqualFold(l.key, "proxy") && !strings.Contains(l.value, "://") {
		return l.value[strings.LastIndex(l.value, "@")+1:]
	}
	return withoutUserinfo(l.value)
}

func (l gitLine) isInclude() bool { return l.is("include", "path") || l.is("includeif", "path") }

// source names a setting that holds no credential but says where this machine has one, and is else empty.
// Such settings are saved, and give way to a checkout's own of the same name.
func (l gitLine) source() string {
	switch {
	case l.key == "" || l.isCredential():
		return ""
	case l.isInclude() && !strings.HasPrefix(l.value, "/"):
		return l.name() + "=" + l.value // It moves with the repository, so another does not replace it.
	case l.isInclude(), l.section == "credential", l.is("core", "sshCommand"), l.is("core", "askPass"),
		l.is("http", "sslKey"), l.is("http", "sslCert"), l.is("http", "cookieFile"):
		return l.name()
	default:
		return ""
	}
}

// withUserinfoOf gives c the credential in the URL of a local setting, never for another host than its own.
func (c gitConfig) withUserinfoOf(local gitLine) gitConfig {
	public := local.publicValue()
	if i := slices.IndexFunc(c, func(l gitLine) bool { return l.name() == local.name() && l.value == public }); i >= 0 {
		c[i] = c[i].withValue(local.value)
		return c
	}
	server := urlWithUser.FindString(local.value)
	if !strings.HasPrefix(local.value, server+"/") || !strings.HasSuffix(local.name(), "url") {
		// It has no place any more, and is not ours to throw away.
		local.raw = "\t# " + strings.TrimSpace(local.withValue(local.value).raw)
		local.key = ""
		return c.with(local)
	}
	for i, l := range c {
		if path, ok := strings.CutPrefix(l.value, withoutUserinfo(server)+"/"); ok && l.name() == local.name() {
			c[i] = l.withValue(server + "/" + path)
			return c
		}
	}
	// The remote is gone or has moved. This way git uses the credential again if it comes back.
	rule := gitLine{header: `[url "` + gitQuote.Replace(local.value) + `"]`, section: "url", key: "insteadOf"}
	return c.with(rule.withValue(public))
}
