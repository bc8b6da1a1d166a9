package agents

import (
	"slices"
	"strings"
)

// syntax lists an agent's flags that take values, with spaces between. Any other is taken for a switch.
type syntax struct {
	one, optional, many string
	// wholeWords is set if "-ab" is one flag and not two.
	wholeWords bool
}

func listed(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// arg is a flag with its values, or a plain word, which has no flag.
type arg struct {
	flag   string
	values []string
	// joined is set for --flag=value.
	joined bool
}

func (a *arg) value() string {
	if len(a.values) == 0 {
		return ""
	}
	return a.values[0]
}

// line is a command line, less its program.
type line []*arg

func (s syntax) parse(words []string) line {
	var l line
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		short := len(word) > 2 && word[0] == '-' && word[1] != '-' && !s.wholeWords
		switch {
		case word == "--":
			l = append(l, &arg{flag: word})
			for _, word := range words {
				l = append(l, &arg{values: []string{word}})
			}
			return l
		case !isFlag(word):
			l = append(l, &arg{values: []string{word}})
		case short && listed(s.one+" "+s.optional+" "+s.many, word[:2]):
			l = append(l, &arg{flag: word[:2], values: []string{strings.TrimPrefix(word[2:], "=")}})
		case short && !strings.Contains(word, "="):
			l, words = append(l, &arg{flag: word[:2]}), append([]string{"-" + word[2:]}, words...)
		case strings.Contains(word, "="):
			flag, value, _ := strings.Cut(word, "=")
			l = append(l, &arg{flag: flag, values: []string{value}, joined: true})
		default:
			n := s.count(word, words)
			l, words = append(l, &arg{flag: word, values: slices.Clone(words[:n])}), words[n:]
		}
	}
	return l
}

// isFlag does not take a prompt such as "- fix this" for one.
func isFlag(word string) bool {
	name, _, _ := strings.Cut(word, "=")
	return len(name) > 1 && name[0] == '-' && !strings.ContainsAny(name, " \n")
}

// count returns how many of the words after a flag are its values.
func (s syntax) count(flag string, after []string) int {
	plain := slices.IndexFunc(after, isFlag)
	if plain < 0 {
		plain = len(after)
	}
	switch {
	case listed(s.one, flag):
		return min(1, len(after))
	case listed(s.optional, flag):
		return min(1, plain)
	case listed(s.many, flag):
		return plain
	}
	return 0
}

func (l line) words() []string {
	var words []string
	for _, a := range l {
		switch {
		case a.joined:
			words = append(words, a.flag+"="+a.value())
		case a.flag != "":
			words = append(append(words, a.flag), a.values...)
		default:
			words = append(words, a.values...)
		}
	}
	return words
}

// all returns the uses of any of these flags, which have spaces between.
func (l line) all(flags string) line {
	return slices.DeleteFunc(slices.Clone(l), func(a *arg) bool { return !listed(flags, a.flag) })
}

func (l line) has(flags string) bool { return len(l.all(flags)) > 0 }

// value returns that of the last use, or "".
func (l line) value(flags string) string {
	if uses := l.all(flags); len(uses) > 0 {
		return uses[len(uses)-1].value()
	}
	return ""
}

// plain returns the words that are neither flags nor their values.
func (l line) plain() line {
	return slices.DeleteFunc(slices.Clone(l), func(a *arg) bool { return a.flag != "" })
}

// starts reports whether the first word is one of these, which have spaces between.
func (l line) starts(words string) bool { return len(l) > 0 && listed(words, l[0].value()) }

// matches reports whether the line has any of these: a first plain word, a flag, or a flag=value.
func (l line) matches(patterns string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		if flag, value, valued := strings.Cut(pattern, "="); valued {
			return l.value(flag) == value
		}
		return l.has(pattern) || !isFlag(pattern) && l.plain().starts(pattern)
	})
}

// text joins the first values.
func (l line) text() string {
	var words []string
	for _, a := range l {
		words = append(words, a.value())
	}
	return strings.Join(words, " ")
}

// longest picks the one prompt from words that may include values of flags that are not known here.
func (l line) longest() line {
	if len(l) == 0 {
		return nil
	}
	return line{slices.MaxFunc(l, func(a, b *arg) int { return len(a.value()) - len(b.value()) })}
}

func (l *line) remove(args line) {
	*l = slices.DeleteFunc(*l, func(a *arg) bool { return slices.Contains(args, a) })
}

func (l *line) drop(flags string) { l.remove(l.all(flags)) }

// add puts a flag after the others, and before any "--".
func (l *line) add(flag string, values ...string) {
	at := slices.IndexFunc(*l, func(a *arg) bool { return a.flag == "--" })
	if at < 0 {
		at = len(*l)
	}
	*l = slices.Insert(*l, at, &arg{flag: flag, values: values})
}
