package scan

import (
	"bytes"
	"cmp"
	"io/fs"
	"maps"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/gitfiles"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/internal/secret"
)

// findGitFiles notes the files that are to be read without git's credentials.
func (w *walker) findGitFiles() {
	var unchanged *tree.Node
	var configs []string
	if w.hinted {
		unchanged, configs = w.previous, w.Hints.gitConfigs[w.root.Dir]
	}
	w.gitFiles = gitfiles.Find(w.tree, unchanged)
	for _, config := range configs {
		if w.tree.Find(config) != nil {
			w.gitFiles[config] = secret.GitConfig
		}
	}
	// An unreadable file is reported when its turn comes.
	disk := gitfiles.OnDisk(w.dir)
	read := func(file string) (string, error) {
		if content, err := disk(file); err == nil {
			return content, nil
		}
		return "", fs.ErrNotExist
	}
	for file, kind := range maps.Clone(w.gitFiles) {
		// A node may hold credentials if an earlier release stored it, or the file was not git's then.
		if kind == secret.GitConfig {
			w.gitConfigs = append(w.gitConfigs, file)
			texts, _ := gitfiles.Follow(w.root.Dir, file, read)
			for named, text := range texts {
				w.gitFiles[named] = cmp.Or(w.gitFiles[named], text.Kind)
				w.readAgain(named, text)
			}
		} else if !w.PreviousKnown {
			content, _ := read(file)
			w.readAgain(file, gitfiles.Text{Kind: kind, Content: content})
		}
	}
}

// readAgain has a file read if its node still holds the credentials of this text.
func (w *walker) readAgain(file string, text gitfiles.Text) {
	if n := w.tree.Find(file); n != nil && n.Chunks != nil && n.Kind == tree.File && n.Size == int64(len(text.Content)) && text.HasCredentials() {
		w.tree = unsealed(w.tree, file)
	}
}

// unsealed returns a copy of n in which all on the way to a path lacks its chunks.
func unsealed(n *tree.Node, path string) *tree.Node {
	if path == "" {
		return &tree.Node{Meta: n.Meta}
	}
	name, rest, _ := strings.Cut(path, "/")
	fresh := n.Unseal()
	fresh.SetChild(name, unsealed(n.Child(name), rest))
	return fresh
}

// readStripped is readOpen for a file that may hold git's credentials.
func (r *reader) readStripped(f dirfd.File, before dirfd.Info, n *tree.Node, stamp tree.Stamp, kind secret.GitFile) (stable bool, err error) {
	if before.Size > gitfiles.MaxSize {
		n.Meta = leftOut(n.Name, tree.Credential).Meta
		return true, nil
	}
	began, data := time.Now(), make([]byte, before.Size)
	r.root.noteTime(before.Stamp)
	got, err := f.ReadAt(data, 0)
	if err != nil {
		return false, err
	}
	data = []byte(kind.Strip(string(data[:got])))
	n.Mode, n.MTime, n.Stamp = before.Mode, before.MTime, tree.Stamp{}
	if n.Chunks, n.Size, err = r.chunks(bytes.NewReader(data), 0, int64(len(data))); err != nil {
		return false, err
	}
	return r.heldStill(f, before, int64(got), began, n, stamp)
}
