package scan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/ignore"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/checkpoint/internal/watch"
	"agent-sidecar/internal/agents"
	"agent-sidecar/internal/secret"
)

const (
	cacheTag       = "CACHEDIR.TAG"
	cacheSignature = "Signature: 8a477f597d28d172789f06886806bc55"

	// undeclared is the state of an extra root's paths. It is never recorded.
	undeclared tree.Reason = 0xff
)

// Rules are the operator's choice of what to save.
type Rules struct {
	include, exclude ignore.Rules
	// A repository with holes is corrupt, so "logs" or "*.pack" must not reach into one.
	excludeInGit ignore.Rules
	gitIgnore    bool
	// NoDeclaredCredentials means that only an include pattern can name a credential file.
	NoDeclaredCredentials bool
}

// NewRules reads gitignore-style patterns.
func NewRules(include, exclude []string, gitIgnore bool) (Rules, error) {
	r := Rules{gitIgnore: gitIgnore}
	var err1, err2 error
	r.include, err1 = parsePatterns("include", include)
	r.exclude, err2 = parsePatterns("exclude", exclude)
	for _, p := range r.exclude {
		if p.Mentions(".git") {
			r.excludeInGit = append(r.excludeInGit, p)
		}
	}
	return r, errors.Join(err1, err2)
}

func parsePatterns(kind string, texts []string) (ignore.Rules, error) {
	var rules ignore.Rules
	for _, text := range texts {
		pattern := text
		if strings.HasPrefix(text, "./") {
			pattern = text[1:]
		}
		p, err := ignore.Parse(pattern)
		if err != nil {
			return nil, fmt.Errorf("%s pattern %q: %w", kind, text, err)
		}
		rules = append(rules, p)
	}
	return rules, nil
}

// A scope is what the entries of a directory inherit from it.
type scope struct {
	path string
	// out is set where the directory is left out, and only searched for exceptions.
	out tree.Reason
	// wanted is set below a path that is included or declared.
	wanted bool
	// inMemory is set where a write through a mapping may leave a file's stamp as it is.
	inMemory bool
	// inGit is set in a git directory, but not in a work tree that lies there.
	inGit bool
	git   *ignore.Scope
	// secrets names the entries to leave out of an agent's home that is not under its usual name.
	secrets []string
	// watched is the directory, or nil if no events come from it.
	watched *watch.Dir
}

// inSubmodule reports whether s is git's own data for a submodule, which is named
// after that submodule's path and so can pass for a home directory.
func (s scope) inSubmodule() bool { return s.inGit && strings.Contains("/"+s.path, "/modules/") }

// judge returns the scope of an entry, whose out says if it is left out.
func (w *walker) judge(parent scope, name string, info dirfd.Info) scope {
	s := parent
	s.secrets = nil
	s.path = tree.Join(parent.path, name)
	isDir := info.Kind == tree.Dir
	s.inGit = parent.inGit || name == ".git"
	include := w.rules.include.Match(s.path, isDir)
	included := include != nil && !include.Negated
	named := w.declared[s.path] || (included && include.Literal())
	secretWanted := named && (!w.rules.NoDeclaredCredentials || included && include.Literal())
	exclude := w.rules.exclude
	if s.inGit {
		exclude = w.rules.excludeInGit
	}

	switch {
	case parent.out == undeclared && !named:
	case info.Kind == tree.LeftOut:
		s.out = tree.Special
	case isDir && slices.Contains(w.own, info.Identity()):
		s.out = tree.Own
	case parent.inGit && !isDir && (strings.HasSuffix(name, ".lock") || name == "gc.pid"):
		s.out = tree.GitLock
	case info.Kind == tree.File && !secretWanted && secret.IsCredential(tree.Join(w.prefix, s.path)) && !s.inSubmodule():
		s.out = tree.Credential
	case !secretWanted && slices.Contains(parent.secrets, name):
		s.out, s.wanted = tree.Credential, false
	case named || included || (parent.wanted && include == nil):
		s.out, s.wanted = 0, true
	case parent.out != 0 && parent.out != tree.GitIgnored:
	case exclude.Selects(s.path, isDir):
		s.out, s.wanted = tree.Excluded, false
	case s.git != nil && !s.inGit && (parent.out == tree.GitIgnored || s.git.Matches(s.path, isDir)) && (isDir || !s.git.Tracks(s.path)):
		s.out, s.wanted = tree.GitIgnored, false
	default:
		s.out, s.wanted = 0, false
	}
	return s
}

// worthSearching reports whether a directory that is left out may hold a path that is not.
func (w *walker) worthSearching(s scope) bool {
	switch s.out {
	case tree.Own:
		return false
	case tree.GitIgnored:
		// It may hold tracked files, or a whole repository.
		return true
	default:
		return w.leadsToDeclared[s.path] || slices.ContainsFunc(w.rules.include, func(p ignore.Pattern) bool {
			return !p.Negated && p.MayMatchBelow(s.path)
		})
	}
}

// enter refines the scope of a directory by what it holds.
func (w *walker) enter(s scope, dir dirfd.Dir, names []string) scope {
	has := func(name string) bool {
		_, found := slices.BinarySearch(names, name)
		return found
	}
	if s.inGit && !has(".git") {
		return s
	}
	s.inGit, s.secrets = false, agents.SecretsAmong(has)
	if w.declared[s.path] && (s.path == "" || has(".git")) {
		// Declaring a whole project does not ask for its caches and build outputs.
		s.wanted = false
	}
	if has("HEAD") && has("objects") && has("refs") && has("config") {
		s.inGit = true // a bare repository
	}
	if has(cacheTag) && s.path != "" && !s.wanted && (s.out == 0 || s.out == tree.GitIgnored) {
		if start, _ := dir.ReadStart(cacheTag, int64(len(cacheSignature))); string(start) == cacheSignature {
			s.out = tree.Cache
		}
	}
	if w.gitRoot == nil {
		return s
	}
	if s.out == tree.GitIgnored && (s.inGit || has(".git")) {
		s.out = 0
	}
	if has(".git") {
		s.git = w.openRepo(s)
	}
	if s.git != nil && s.out == 0 && has(".gitignore") {
		switch text, err := dir.ReadStart(".gitignore", ignore.MaxFileSize+1); {
		case errors.Is(err, dirfd.ErrNotRegular): // Git does not follow it either.
		case err != nil || len(text) > ignore.MaxFileSize:
			s.git = nil // It may take back what its parents ignore.
		default:
			s.git = s.git.With(s.path, string(text))
		}
	}
	return s
}
