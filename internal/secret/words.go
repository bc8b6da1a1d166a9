package secret

import (
	"iter"
	"slices"
	"strings"
)

// A hint is what a name says of its value.
type hint int

const (
	// isSetting is a name like "APP_NAME" or "TOKEN_FILE".
	isSetting hint = iota
	noHint
	// maybeSecret is a name like "key" or "token", which programs use for much else.
	maybeSecret
	isSecret
)

// hintOf judges the name of a variable, an option, a header or a field.
func hintOf(name string) hint {
	found, previous := noHint, ""
	for word := range wordsOf(name) {
		word = strings.ToLower(word)
		switch word {
		case "secret", "password", "passwd", "passphrase", "credential", "credentials", "creds", "apikey", "authorization":
			found = isSecret
		case "token", "pass", "pwd":
			if found = isSecret; previous == "" {
				found = maybeSecret
			}
		case "key", "keys":
			switch previous {
			case "api", "access", "private", "auth", "signing", "encryption", "license", "master", "app", "account":
				found = isSecret
			default:
				found = max(found, maybeSecret)
			}
		case "auth", "pat", "dsn", "cookie", "salt", "webhook", "signature", "sig", "secrets":
			found = max(found, maybeSecret)
		case "file", "path", "dir", "sock", "name", "id", "arn", "ref", "env", "var", "url", "uri", "endpoint", "host", "user", "username",
			"type", "kind", "mode", "method", "scope", "provider", "helper", "command", "cmd", "stdin", "header", "prefix", "field", "label",
			"count", "limit", "length", "size", "ttl", "timeout", "expiry", "enabled", "required", "error", "region", "zone", "model", "level", "version", "environment", "project", "bucket", "domain":
			found = isSetting
		default:
			found = max(found, noHint)
			if strings.HasSuffix(word, "password") || strings.HasSuffix(word, "secret") || strings.HasSuffix(word, "token") || strings.HasSuffix(word, "apikey") {
				found = isSecret // as in PGPASSWORD
			}
		}
		previous = word
	}
	return found
}

// wordsOf splits a name in snake, kebab or camel case.
func wordsOf(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for i := 0; i <= len(name); i++ {
			letter := i < len(name) && isLetter(name[i])
			if letter && (i == start || !isUpper(name[i]) || isUpper(name[i-1])) {
				continue
			}
			if i > start && !yield(name[start:i]) {
				return
			}
			if start = i; !letter {
				start++
			}
		}
	}
}

// random reports whether a text has a run of letters and digits that is no word and no number.
func random(text string) bool {
	var upper, lower, digits int
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || !isAlnum(text[i]):
			n := upper + lower + digits
			if n >= 8 && digits > 0 && digits < n || n >= 16 && 10*min(upper, lower) >= 3*n {
				return true
			}
			upper, lower, digits = 0, 0, 0
		case isUpper(text[i]):
			upper++
		case isLetter(text[i]):
			lower++
		default:
			digits++
		}
	}
	return false
}

// ordinary reports whether a value is a setting like "staging", "us-east-1" or "https://example.com/api".
// To mask those wherever they occur would hide much, and protect nothing.
func ordinary(value string) bool {
	const short, long = 8, 16
	if len(value) < short {
		return true
	}
	return wordy(value) && (len(value) < long || isAddress(value))
}

func wordy(value string) bool {
	return !random(value) && !strings.ContainsAny(value, "!\"#$%&'()*+;<=>?[\\]^`{|}")
}

func isAddress(value string) bool {
	return isPath(value) || strings.Contains(value, "://") && !strings.Contains(value, "@")
}

func isPath(value string) bool {
	return strings.HasPrefix(strings.TrimLeft(value, ".~"), "/") && (strings.Count(value, "/") > 1 || strings.Contains(value, ".") || !random(value)) &&
		!strings.ContainsAny(value, "+=") && (len(value) != 40 || !random(value)) // an AWS secret key can begin with a slash
}

// standsIn reports whether a value only says where a secret is, or that there is none.
func standsIn(value string) bool {
	switch strings.ToLower(value) {
	case "", "true", "false", "null", "none", "nil", "undefined", "string", Mask:
		return true
	}
	if name, ok := strings.CutPrefix(value, "$"); ok {
		return name == "" || name[0] == '{' || name[0] == '(' || skip(name, 0, isWordByte) == len(name) && (name == strings.ToUpper(name) || !random(name))
	}
	return isPath(value) || strings.HasPrefix(value, "{{") || strings.HasPrefix(value, Mask) ||
		!random(value) && slices.Contains([]string{"<>", "{}", "[]", "%%"}, value[:1]+value[len(value)-1:])
}

func isUpper(c byte) bool    { return 'A' <= c && c <= 'Z' }
func isLetter(c byte) bool   { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isAlnum(c byte) bool    { return isLetter(c) || '0' <= c && c <= '9' }
func isWordByte(c byte) bool { return isAlnum(c) || c == '_' }
func isNameByte(c byte) bool { return isWordByte(c) || c == '-' || c == '.' }
func isBlank(c byte) bool    { return c == ' ' || c == '\t' }
func isQuote(c byte) bool    { return c == '"' || c == '\'' || c == '`' }
func inLine(c byte) bool     { return c != '\n' && c != '\r' }

func among(c byte, set string) bool { return strings.IndexByte(set, c) >= 0 }

// skip returns the end of the run of such bytes that starts at i.
func skip(text string, i int, such func(byte) bool) int {
	for i < len(text) && such(text[i]) {
		i++
	}
	return i
}

// skipBack returns the start of the run of such bytes that ends at i.
func skipBack(text string, i int, such func(byte) bool) int {
	for i > 0 && such(text[i-1]) {
		i--
	}
	return i
}
