package secret

import "strings"

// minAssigned is the length under which a value is a count or a switch.
const minAssigned = 4

// findAssigned finds the values that a text gives to names like a secret's: in a shell, an
// option, a header, a query, source code or a file of settings.
func findAssigned(text string) (spans []span) {
	for i := 1; i < len(text); i++ {
		var value span
		switch c := text[i]; {
		case c == '=' || c == ':':
			value = assignedAt(text, i)
		case c == '-' && isBlank(text[i-1]):
			value = optionAt(text, i)
		}
		if value.end-value.start >= minAssigned && !standsIn(text[value.start:value.end]) {
			spans, i = append(spans, value), value.end-1
		}
	}
	return spans
}

// optionAt returns the secret in "--name value".
func optionAt(text string, dash int) span {
	end := skip(text, dash, isNameByte)
	start := skip(text, end, isBlank)
	if start == end || start == len(text) || text[start] == '-' {
		return span{}
	}
	value, _ := valueAt(text, start)
	if !isOptionSecret(text[dash:end], text[value.start:value.end]) {
		return span{}
	}
	return value
}

func isOptionSecret(option, value string) bool {
	h := hintOf(option)
	return !strings.HasPrefix(option, "--no-") && (h == isSecret || h == maybeSecret && !ordinary(value))
}

// assignedAt returns the secret after an equals sign or a colon.
func assignedAt(text string, sign int) span {
	end := skipBack(text, skipBack(text, sign, isBlank), func(c byte) bool { return isQuote(c) || c == ']' })
	begin := skipBack(text, end, isNameByte)
	name := text[begin:end]
	h := hintOf(name)
	if h < maybeSecret {
		return span{}
	}
	after := skip(text, sign, func(c byte) bool { return c == '=' || c == ':' || c == '>' })
	start := skipPreamble(text, skip(text, after, isBlank))
	value, quoted := valueAt(text, start)
	// Without spaces it is a shell's, an option's or a query's, and there a bare word is no expression.
	tight := text[end:start] == "="
	shouted := name == strings.ToUpper(name)
	// A line of a file has no special characters. In a diff it has one before it.
	if tight && shouted && !quoted && (begin < 2 || strings.Contains(text[begin-2:begin], "\n")) {
		if lineEnd := skip(text, start, inLine); !strings.ContainsAny(text[start:lineEnd], " \t\\") {
			value.end = lineEnd
		}
	}
	v := text[value.start:value.end]
	switch {
	case text[end:after] == "=" && start > after && !quoted && shouted && !random(v): // NAME= command
	case quoted, tight && (shouted || name[0] == '-' || !isExpression(v)):
		if h == isSecret || random(v) || tight && !ordinary(v) {
			return value
		}
	case isExpression(v):
	case random(v), h == isSecret && strings.ContainsFunc(v, func(r rune) bool { return r > 0x7f || !isLetter(byte(r)) }):
		return value
	}
	return span{}
}

// skipPreamble passes the scheme in "Authorization: Bearer x", and the type in "secret: str = x".
func skipPreamble(text string, start int) int {
	end := skip(text, start, isLetter)
	switch word := strings.ToLower(text[start:end]); {
	case strings.HasPrefix(text[end:], " = "):
		return end + len(" = ")
	case (word == "bearer" || word == "basic" || word == "token") && strings.HasPrefix(text[end:], " "):
		return end + 1
	}
	return start
}

// valueAt returns a value without its quotes. A quote that is never closed is taken to be cut short.
func valueAt(text string, start int) (value span, quoted bool) {
	if start == len(text) || !isQuote(text[start]) {
		end := start
		for ; end < len(text) && text[end] > ' ' && !among(text[end], "\"'`;&|<>"); end++ {
			if text[end] == '\\' {
				if end+1 == len(text) || among(text[end+1], "nrt\"\\\n") {
					break // it may be an escape of the next layer
				}
				end++
			}
		}
		return span{start, end}, false
	}
	quote, end := text[start], start+1
	if end == len(text) || quote == '`' || among(text[end], " \t)],;") {
		return span{}, false // a command, or the quote that closes "NAME="
	}
	for ; end < len(text) && text[end] != quote && inLine(text[end]); end++ {
		if text[end] == '\\' && end+1 < len(text) {
			end++
		}
	}
	return span{start + 1, end}, true
}

// isExpression reports whether a bare value looks like source code.
func isExpression(value string) bool {
	value = strings.TrimLeft(value, "*!")
	name := value[:skip(value, 0, func(c byte) bool { return isWordByte(c) || c == '.' })]
	if name == value {
		return strings.ContainsAny(name, "._") && !random(name)
	}
	return among(value[len(name)], "([{,)}:?") && !random(name)
}
