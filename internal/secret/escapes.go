package secret

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxLayers is enough for JSON in a shell's quotes in a script's string in a call's arguments.
const maxLayers = 4

// An escape decodes the sequence that a text starts with. Its size is 0 if there is none.
type escape struct {
	starts string
	decode func(text string) (plain string, size int)
}

var (
	backslashes = escape{`\'`, decodeBackslash}
	percents    = escape{"%", decodePercent}
)

// throughEscapes searches a text as it stands, and again under each layer of its escapes.
func throughEscapes(text string, find finder) []span { return throughLayers(text, find, maxLayers) }

func throughLayers(text string, find finder, layers int) []span {
	spans := find(text)
	if layers == 0 {
		return spans
	}
	for _, e := range []escape{backslashes, percents} {
		if plain := e.undo(text); len(plain) < len(text) {
			return append(spans, e.locate(text, throughLayers(plain, find, layers-1))...)
		}
	}
	return spans
}

// each visits the escape sequences of a text.
func (e escape) each(text string, visit func(at int, plain string, size int)) {
	for at := 0; ; {
		next := strings.IndexAny(text[at:], e.starts)
		if next < 0 {
			return
		}
		at += next
		plain, size := e.decode(text[at:])
		if size > 0 {
			visit(at, plain, size)
		}
		at += max(size, 1)
	}
}

// undo takes one layer off. Unlike a parser it takes any text, whole or cut short.
func (e escape) undo(text string) string {
	var out strings.Builder
	done := 0
	e.each(text, func(at int, plain string, size int) {
		out.Grow(len(text) - done)
		out.WriteString(text[done:at])
		out.WriteString(plain)
		done = at + size
	})
	if done == 0 {
		return text
	}
	out.WriteString(text[done:])
	return out.String()
}

// locate turns spans of what [escape.undo] returns into spans of the text.
func (e escape) locate(text string, spans []span) []span {
	if len(spans) == 0 {
		return nil
	}
	from := make([]int, 0, len(text)+1)
	done := 0
	upTo := func(end int) {
		for ; done < end; done++ {
			from = append(from, done)
		}
	}
	e.each(text, func(at int, plain string, size int) {
		upTo(at)
		for range len(plain) {
			from = append(from, at)
		}
		done += size
	})
	upTo(len(text) + 1)
	for i, s := range spans {
		spans[i] = span{from[s.start], from[s.end]}
	}
	return spans
}

// decodeBackslash knows JSON's escapes, and a shell's.
func decodeBackslash(text string) (string, int) {
	for _, quote := range []string{`'\''`, `'"'"'`} {
		if strings.HasPrefix(text, quote) {
			return "'", len(quote)
		}
	}
	if len(text) < 2 || text[0] != '\\' {
		return "", 0
	}
	if i := strings.IndexByte("nrtbf", text[1]); i >= 0 {
		return "\n\r\t\b\f"[i : i+1], 2
	}
	if r, ok := hexAfter(text, `\u`, 4); ok {
		if low, ok := hexAfter(text[6:], `\u`, 4); ok && utf16.IsSurrogate(r) {
			return string(utf16.DecodeRune(r, low)), 12
		}
		return string(r), 6
	}
	if isAlnum(text[1]) || text[1] >= utf8.RuneSelf {
		return "", 0
	}
	return text[1:2], 2
}

func decodePercent(text string) (string, int) {
	if b, ok := hexAfter(text, "%", 2); ok {
		return string([]byte{byte(b)}), 3
	}
	return "", 0
}

func hexAfter(text, prefix string, digits int) (rune, bool) {
	rest, ok := strings.CutPrefix(text, prefix)
	if !ok || len(rest) < digits {
		return 0, false
	}
	n, err := strconv.ParseUint(rest[:digits], 16, 16)
	return rune(n), err == nil
}
