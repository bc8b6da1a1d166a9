// Package gitfiles finds the files of a tree in which git keeps credentials. A
// save leaves those credentials out, and a restore keeps the ones on disk.
package gitfiles

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/internal/secret"
)

// MaxSize bounds these files, which are read whole.
const MaxSize = 16 << 20

// Files holds the kinds of files, by their paths from a tree's top.
type Files map[string]secret.GitFile

// Find returns the files that are known by their place. It passes over the directories that top shares with old, which may be nil.
func Find(top, old *tree.Node) Files {
	found := Files{}
	found.search("", top, old, 0)
	return found
}

// search takes all below dir for the given kind, unless that is 0.
func (f Files) search(dir string, n, old *tree.Node, kind secret.GitFile) {
	if n == old {
		return
	}
	isGitDir := kind == 0 && (n.Name == ".git" ||
		n.Child("HEAD") != nil && (n.Child("commondir") != nil || n.Child("objects") != nil && n.Child("refs") != nil))
	for _, c := range n.Children() {
		kind := kind
		switch {
		case isGitDir && (c.Name == "logs" || c.Name == "FETCH_HEAD" || c.Name == "remotes" || c.Name == "branches"):
			kind = secret.GitLog
		case c.Kind != tree.File || kind != 0:
		case isGitDir && strings.HasPrefix(c.Name, "config"), c.Name == ".gitconfig",
			c.Name == "config" && strings.HasSuffix("/"+dir, "/.config/git"):
			kind = secret.GitConfig
		}
		if c.Kind == tree.Dir {
			f.search(tree.Join(dir, c.Name), c, old.Child(c.Name), kind)
		} else if c.Kind == tree.File && kind != 0 {
			f[tree.Join(dir, c.Name)] = kind
		}
	}
}

// A Text is the content of a file.
type Text struct {
	Kind    secret.GitFile
	Content string
}

// HasCredentials reports whether there is anything to leave out.
func (t Text) HasCredentials() bool { return t.Kind.Strip(t.Content) != t.Content }

// A Reader returns the content of a file by its path from the top, or fs.ErrNotExist.
type Reader func(path string) (string, error)

// Follow returns a configuration, and the files below top that it includes or stores credentials in.
func Follow(top, config string, read Reader) (map[string]Text, error) {
	texts := map[string]Text{}
	var visit func(file string, kind secret.GitFile) error
	visit = func(file string, kind secret.GitFile) error {
		if _, seen := texts[file]; seen || !filepath.IsLocal(file) {
			return nil
		}
		content, err := read(file)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if texts[file] = (Text{kind, content}); kind != secret.GitConfig {
			return nil
		}
		configs, stores := secret.GitIncludes(content)
		for _, name := range configs {
			err = errors.Join(err, visit(resolve(top, path.Dir(file), name), secret.GitConfig))
		}
		for _, name := range stores {
			// A helper runs at the top of the work tree.
			err = errors.Join(err, visit(resolve(top, path.Dir(path.Dir(config)), name), secret.GitStore))
		}
		return err
	}
	return texts, visit(config, secret.GitConfig)
}

// resolve returns the path from top of what a setting names, if it was read in dir.
func resolve(top, dir, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = path.Join(os.Getenv("HOME"), rest)
	}
	if !path.IsAbs(name) {
		return path.Join(dir, name)
	}
	rel, _ := filepath.Rel(top, name)
	return rel
}

// OnDisk returns a Reader of the regular files below a directory. It follows no link.
func OnDisk(top dirfd.Dir) Reader {
	return func(file string) (string, error) {
		cursor := dirfd.Cursor{Root: top}
		defer cursor.Close()
		parent, name := path.Split(file)
		dir, err := cursor.At(parent)
		var content []byte
		if err == nil {
			content, err = dir.ReadStart(name, MaxSize)
		}
		if errors.Is(err, dirfd.ErrNotRegular) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) {
			err = fs.ErrNotExist
		}
		if err != nil {
			return "", &fs.PathError{Op: "read", Path: file, Err: err}
		}
		return string(content), nil
	}
}
