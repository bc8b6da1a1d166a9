package gitfiles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
	"agent-sidecar/internal/secret"
)

// A Restore is a tree that is about to be written into Dir.
type Restore struct {
	Tree  *tree.Node
	Blobs *pack.Reader
	Dir   string
	// Checkouts are asked in order for a configuration that Dir lacks.
	Checkouts []string
	// Removed are the paths in Dir that will be gone, among which a repository may only have moved.
	Removed []string
}

// Local holds what a restore must write for this machine's credentials to stay.
type Local struct {
	// Merged is the content to write in place of the tree's, by path.
	Merged map[string]string
	// named holds the files with credentials that a configuration names, and the tree lacks.
	named map[string]string
}

// Local reads the credentials on disk. A repository that is not on disk is restored as it was saved.
func (r Restore) Local(ctx context.Context) (Local, error) {
	var disks []Reader
	for _, name := range slices.Concat([]string{r.Dir}, r.Checkouts) {
		dir, err := dirfd.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return Local{}, err
		}
		defer dir.Close()
		disks = append(disks, OnDisk(dir))
	}
	local := Local{Merged: map[string]string{}, named: map[string]string{}}
	for config, kind := range Find(r.Tree, nil) {
		if kind != secret.GitConfig {
			continue
		}
		if err := r.merge(local, config, r.saved(ctx), disks); err != nil {
			return Local{}, fmt.Errorf("keep git's credentials: %w", err)
		}
	}
	return local, nil
}

func (r Restore) merge(local Local, config string, saved Reader, disks []Reader) error {
	disk, err := r.diskWith(config, saved, disks)
	if disk == nil {
		return err
	}
	theirs, err := Follow(r.Dir, config, saved)
	if err != nil {
		return err
	}
	mine, err := Follow(r.Dir, config, disk)
	if err != nil {
		return err
	}
	for file, text := range mine {
		if content, err := saved(file); err == nil {
			theirs[file] = Text{text.Kind, content}
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if text.HasCredentials() {
			local.named[file] = text.Content
		}
	}
	for file, text := range theirs {
		content, err := disk(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if merged := text.Kind.Merge(text.Content, content); merged != text.Content {
			local.Merged[file] = merged
		}
	}
	return nil
}

// diskWith returns the reader that has a configuration's local text, or nil.
func (r Restore) diskWith(config string, saved Reader, disks []Reader) (Reader, error) {
	for _, disk := range disks {
		if _, err := disk(config); err == nil {
			return disk, nil
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	for _, gone := range r.Removed {
		if path.Base(gone) != path.Base(config) {
			continue
		}
		want, err := saved(config)
		if err != nil {
			return nil, nil //nolint:nilerr // writing the file reports it
		}
		if content, err := disks[0](gone); err == nil && secret.GitConfig.Strip(content) == secret.GitConfig.Strip(want) {
			return func(file string) (string, error) {
				if file == config {
					return content, nil
				}
				return disks[0](file)
			}, nil
		}
	}
	return nil, nil
}

func (r Restore) saved(ctx context.Context) Reader {
	return func(file string) (string, error) {
		n := r.Tree.Find(file)
		if n == nil || n.Kind != tree.File || n.Size > MaxSize {
			return "", fs.ErrNotExist
		}
		content, err := n.Content(ctx, r.Blobs)
		return string(content), err
	}
}

// WriteNamed adds to the restored directory the files of credentials that it lacks.
func (l Local) WriteNamed(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for file, content := range l.named {
		if _, err := root.Lstat(file); err == nil {
			continue
		}
		if err := errors.Join(root.MkdirAll(path.Dir(file), 0o700), root.WriteFile(file, []byte(content), 0o600)); err != nil {
			return fmt.Errorf("keep git's credentials: %w", err)
		}
	}
	return nil
}
