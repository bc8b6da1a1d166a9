package ignore

import "strings"

// matchName matches one name, byte by byte as git does; path.Match works on
// runes, and knows neither [!a] nor [[:digit:]].
func matchName(glob, name string) bool {
	var retryGlob, retryName string
	starred := false
	for name != "" {
		if strings.HasPrefix(glob, "*") {
			glob = glob[1:]
			starred, retryGlob, retryName = true, glob, name
			continue
		}
		if ok, width := matchOne(glob, name[0]); ok {
			glob, name = glob[width:], name[1:]
			continue
		}
		if !starred {
			return false
		}
		retryName = retryName[1:]
		glob, name = retryGlob, retryName
	}
	return strings.TrimLeft(glob, "*") == ""
}

// matchOne matches c against the first element of glob, and returns that
// element's width, which is 0 if it is malformed.
func matchOne(glob string, c byte) (ok bool, width int) {
	switch {
	case glob == "":
		return false, 0
	case glob[0] == '?':
		return true, 1
	case glob[0] == '[':
		return matchSet(glob, c)
	}
	want, width := literal(glob)
	return width > 0 && want == c, width
}

func literal(glob string) (c byte, width int) {
	switch {
	case glob == "" || glob == `\`:
		return 0, 0
	case glob[0] == '\\':
		return glob[1], 2
	}
	return glob[0], 1
}

func matchSet(glob string, c byte) (ok bool, width int) {
	rest := glob[1:]
	negated := strings.HasPrefix(rest, "!") || strings.HasPrefix(rest, "^")
	if negated {
		rest = rest[1:]
	}
	for first := true; first || !strings.HasPrefix(rest, "]"); first = false {
		if end := strings.IndexByte(rest, ']'); strings.HasPrefix(rest, "[:") && end > 2 && rest[end-1] == ':' {
			ranges := namedClass(rest[2 : end-1])
			if ranges == "" {
				return false, 0
			}
			for ; ranges != ""; ranges = ranges[2:] {
				ok = ok || (ranges[0] <= c && c <= ranges[1])
			}
			rest = rest[end+1:]
			continue
		}
		low, n := literal(rest)
		high := low
		if rest = rest[n:]; len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
			high, n = literal(rest[1:])
			rest = rest[1+n:]
		}
		if n == 0 {
			return false, 0
		}
		ok = ok || c == low || (low <= c && c <= high)
	}
	return ok != negated, len(glob) - len(rest) + 1
}

// namedClass returns a POSIX class as pairs of first and last bytes.
func namedClass(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f",
		"digit": "09", "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~",
		"space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}
