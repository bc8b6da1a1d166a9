package ignore

import (
	"errors"
	"hash/maphash"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// MaxFileSize bounds a gitignore file.
const MaxFileSize = 1 << 20

var (
	sha256Setting     = regexp.MustCompile(`(?im)^\s*objectformat\s*=\s*"?sha256`)
	ignoreCaseSetting = regexp.MustCompile(`(?im)^\s*ignorecase\s*(=\s*"?(true|yes|on|1)|$)`)
)

// A Scope knows what git ignores in one directory of a work tree. A nil Scope
// ignores nothing: that is the answer outside any repository, and whenever the
// truth cannot be known.
type Scope struct {
	parent *Scope
	dir    string // where rules apply, from the workspace's top
	rules  Rules
	repo   *repo
	sum    uint64
}

type repo struct {
	top      string
	tracked  []string // sorted; a sparse index's directories end in a slash
	foldCase bool
	sources  []source
}

// OpenRepo returns the Scope of the work tree whose top is at dir in workspace.
func OpenRepo(workspace *os.Root, dir string) *Scope {
	r, gitDir := &repo{top: dir}, path.Join(dir, ".git")
	if link, err := r.readFile(workspace, gitDir, MaxFileSize); err == nil {
		gitDir = resolve(workspace, dir, strings.TrimPrefix(string(link), "gitdir:"))
	}
	r.note(workspace, path.Join(gitDir, "HEAD"))
	if _, err := workspace.Lstat(path.Join(gitDir, "HEAD")); err != nil {
		return nil
	}
	common := gitDir
	if link, err := r.readFile(workspace, path.Join(gitDir, "commondir"), MaxFileSize); err == nil {
		common = resolve(workspace, gitDir, string(link))
	}
	config, err := r.readFile(workspace, path.Join(common, "config"), MaxFileSize)
	if err != nil {
		return nil
	}
	r.foldCase = ignoreCaseSetting.Match(config)
	hashSize := 20
	if sha256Setting.Match(config) {
		hashSize = 32
	}
	if r.readIndex(workspace, gitDir, hashSize) != nil {
		return nil
	}
	exclude, _ := r.readFile(workspace, path.Join(common, "info/exclude"), MaxFileSize)
	top := &Scope{repo: r, sum: maphash.Comparable(seed, r.foldCase)}
	for _, name := range r.tracked {
		top.sum = chain(top.sum, name)
	}
	return top.With(dir, string(exclude))
}

// resolve turns a path that git wrote into one from the workspace's top. One
// that leads outside is then refused by os.Root.
func resolve(workspace *os.Root, from, target string) string {
	if target = strings.TrimSpace(target); !path.IsAbs(target) {
		return path.Join(from, target)
	}
	top, _ := filepath.EvalSymlinks(workspace.Name())
	if rel, err := filepath.Rel(top, target); err == nil {
		return rel
	}
	return target
}

func (r *repo) readIndex(workspace *os.Root, gitDir string, hashSize int) error {
	name := "index"
	// A path that a split index has deleted still counts, which only saves more.
	for first := true; name != ""; first = false {
		data, err := r.readFile(workspace, path.Join(gitDir, name), maxIndexSize)
		if first && errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		var paths []string
		if paths, name, err = parseIndex(data, hashSize); err != nil || (!first && name != "") {
			return errIndex
		}
		for _, p := range paths {
			r.tracked = append(r.tracked, r.fold(p))
		}
	}
	slices.Sort(r.tracked)
	return nil
}

func (r *repo) fold(s string) string {
	if !r.foldCase {
		return s
	}
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] += 'a' - 'A'
		}
	}
	return string(b)
}

// With returns the Scope of dir, whose .gitignore has this text.
func (s *Scope) With(dir, gitignore string) *Scope {
	return &Scope{parent: s, dir: dir, rules: ParseFile(s.repo.fold(gitignore)), repo: s.repo, sum: chain(chain(s.sum, dir), gitignore)}
}

// Sum tells Scopes of one process apart that may ignore different paths.
func (s *Scope) Sum() uint64 {
	if s == nil {
		return 0
	}
	return s.sum
}

var seed = maphash.MakeSeed()

func chain(sum uint64, text string) uint64 {
	return maphash.Comparable(seed, [2]uint64{sum, maphash.String(seed, text)})
}

// Matches reports whether the rules ignore an entry of the Scope's directory.
// Whether it is tracked all the same is for Tracks to say.
func (s *Scope) Matches(path string, isDir bool) bool {
	for ; s != nil && s.parent != nil; s = s.parent {
		if p := s.rules.Match(s.repo.fold(below(s.dir, path)), isDir); p != nil {
			return !p.Negated
		}
	}
	return false
}

// Tracks reports whether path is in the repository's index.
func (s *Scope) Tracks(path string) bool {
	tracked, path := s.repo.tracked, s.repo.fold(below(s.repo.top, path))
	i, found := slices.BinarySearch(tracked, path)
	return found || (i > 0 && strings.HasSuffix(tracked[i-1], "/") && strings.HasPrefix(path, tracked[i-1]))
}

func below(dir, path string) string {
	if dir == "" {
		return path
	}
	return path[len(dir)+1:]
}
