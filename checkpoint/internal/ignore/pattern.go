// Package ignore matches gitignore patterns, and reads which files a repository
// tracks. It never runs git: the agent controls the repository's configuration
// and hooks, and this process holds the store's credentials.
package ignore

import (
	"errors"
	"slices"
	"strings"
)

// anyDepth is the segment that matches any number of names.
const anyDepth = "**"

// A Pattern is one line of a gitignore file.
type Pattern struct {
	// Negated is a pattern that began with "!".
	Negated bool

	dirOnly bool
	// One of these is set: a pattern without a slash matches a name at any depth.
	name     string
	segments []string
}

// Parse reads a pattern. It returns an error for one that can match nothing.
func Parse(text string) (Pattern, error) {
	var p Pattern
	text, p.Negated = strings.CutPrefix(text, "!")
	text, p.dirOnly = strings.CutSuffix(text, "/")
	anchored := strings.Contains(text, "/")
	var err error
	if p.segments, err = split(strings.TrimPrefix(text, "/")); err != nil {
		return p, err
	}
	if !anchored {
		p.name, p.segments = text, nil
	} else if last := len(p.segments) - 1; p.segments[last] == anyDepth {
		// "a/**" matches what is in a, but not a itself.
		p.segments = slices.Insert(p.segments, last, "*")
	}
	return p, nil
}

// split cuts a pattern at its slashes, but not at one within brackets.
func split(text string) (segments []string, err error) {
	for start, at := 0, 0; ; {
		_, width := matchOne(text[at:], 0)
		if width == 0 && at < len(text) {
			return nil, errors.New(`it has a malformed [...] or ends in a backslash`)
		}
		if c, _ := literal(text[at:]); c == '/' || at == len(text) {
			s := text[start:at]
			if s == "" || s == "." || s == ".." {
				return nil, errors.New(`it has an empty, "." or ".." part`)
			}
			if len(s) > 1 && strings.Trim(s, "*") == "" {
				s = anyDepth
			}
			if segments, start = append(segments, s), at+width; at == len(text) {
				return segments, nil
			}
		}
		at += width
	}
}

// Match reports whether the pattern matches a relative path.
func (p *Pattern) Match(path string, isDir bool) bool {
	if p.dirOnly && !isDir {
		return false
	}
	if p.segments == nil {
		return matchName(p.name, path[strings.LastIndexByte(path, '/')+1:])
	}
	// On a mismatch the last ** takes one more name. Earlier ones need never take more.
	next, retry, retryPath := 0, -1, ""
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		switch {
		case next < len(p.segments) && p.segments[next] == anyDepth:
			next++
			retry, retryPath = next, path
		case next < len(p.segments) && matchName(p.segments[next], name):
			next, path = next+1, rest
		case retry < 0:
			return false
		default:
			_, retryPath, _ = strings.Cut(retryPath, "/")
			next, path = retry, retryPath
		}
	}
	return !slices.ContainsFunc(p.segments[next:], func(s string) bool { return s != anyDepth })
}

// MayMatchBelow reports whether the pattern could match a path inside dir.
func (p *Pattern) MayMatchBelow(dir string) bool {
	for _, s := range p.segments {
		if dir == "" || s == anyDepth {
			return true
		}
		name, rest, _ := strings.Cut(dir, "/")
		if !matchName(s, name) {
			return false
		}
		dir = rest
	}
	return p.segments == nil
}

// Literal reports whether the last part of the pattern spells out a name.
func (p *Pattern) Literal() bool {
	last := p.name
	if p.segments != nil {
		last = p.segments[len(p.segments)-1]
	}
	return !strings.ContainsAny(last, "*?[")
}

// Mentions reports whether a part of the pattern is exactly name.
func (p *Pattern) Mentions(name string) bool {
	return p.name == name || slices.Contains(p.segments, name)
}

// Rules are patterns of which the last to match decides.
type Rules []Pattern

// ParseFile reads a gitignore file as git does.
func ParseFile(text string) Rules {
	var rules Rules
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		trimmed := strings.TrimRight(line, " ")
		if slashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); slashes%2 == 1 && trimmed != line {
			trimmed += " "
		}
		if p, err := Parse(trimmed); err == nil && line[0] != '#' {
			rules = append(rules, p)
		}
	}
	return rules
}

// Match returns the pattern that decides about path, or nil.
func (r Rules) Match(path string, isDir bool) *Pattern {
	for i := len(r) - 1; i >= 0; i-- {
		if r[i].Match(path, isDir) {
			return &r[i]
		}
	}
	return nil
}

// Selects reports whether a pattern that is not negated decides about path.
func (r Rules) Selects(path string, isDir bool) bool {
	p := r.Match(path, isDir)
	return p != nil && !p.Negated
}
