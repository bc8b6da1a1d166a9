package checkpoint

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A Source says where a generation was read. Git's head is noted since the repository may lie outside the workspace.
type Source struct {
	Workspace string `json:"workspace,omitempty"`
	// Branch is a full name, and empty for a detached head. Commit is empty if there is none, or it is not known.
	Branch string `json:"git_branch,omitempty"`
	Commit string `json:"git_commit,omitempty"`
}

// A Repository is the one that git finds from a directory.
type Repository struct {
	// Top is the work tree's, Dir its git directory, and Common the one that it shares with other work trees.
	Top, Dir, Common string
}

// FindRepository looks in dir and above it. The result is zero if there is none.
func FindRepository(dir string) Repository {
	for dir = realPath(dir); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return RepositoryAt(dir, dir)
		} else if dir == filepath.Dir(dir) {
			return Repository{}
		}
	}
}

// RepositoryAt follows the .git in top, as if that lay in was.
func RepositoryAt(top, was string) Repository {
	follow := func(file, prefix, from, otherwise string) string {
		target, ok := strings.CutPrefix(firstLine(file), prefix)
		if !ok || target == "" {
			return realPath(otherwise)
		} else if !filepath.IsAbs(target) {
			target = filepath.Join(from, target)
		}
		return realPath(target)
	}
	dir := follow(filepath.Join(top, ".git"), "gitdir: ", was, filepath.Join(top, ".git"))
	return Repository{top, dir, follow(filepath.Join(dir, "commondir"), "", dir, dir)}
}

// Outside reports whether there is a repository whose commits are not in the workspace.
func (r Repository) Outside(workspace string) bool {
	_, inside := relativeTo(realPath(workspace), r.Common)
	return r.Common != "" && !inside
}

var commitName = regexp.MustCompile(`^[0-9a-f]{40,64}$`)

// SourceOf reads git's head from its files, since a sidecar's image has no git.
func SourceOf(workspace string) Source {
	s, r := Source{Workspace: realPath(workspace)}, FindRepository(workspace)
	if r.Dir == "" {
		return s
	}
	head := firstLine(filepath.Join(r.Dir, "HEAD"))
	if branch, ok := strings.CutPrefix(head, "ref: "); ok && filepath.IsLocal(branch) {
		if s.Branch, head = branch, firstLine(filepath.Join(r.Common, branch)); head == "" {
			before, _, _ := strings.Cut(smallFile(filepath.Join(r.Common, "packed-refs")), " "+branch+"\n")
			head = before[strings.LastIndexByte(before, '\n')+1:]
		}
	}
	s.Commit = commitName.FindString(head)
	return s
}

func firstLine(file string) string {
	line, _, _ := strings.Cut(smallFile(file), "\n")
	return strings.TrimSpace(line[:min(len(line), 4096)])
}

// smallFile returns "" for anything else, such as a pipe, on which a read would hang.
func smallFile(file string) string {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > 16<<20 {
		return ""
	}
	data, _ := os.ReadFile(file)
	return string(data)
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}
