package handoff

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
)

// AsideDir is the part of the state directory that holds what workspaces came with.
const AsideDir = "moved-aside"

// moveAside empties the workspace into a new directory, and returns its path.
// The workspace itself stays, since it is usually a mount point.
func (d *StateDir) moveAside(ctx context.Context, workspace string) (string, error) {
	parent := filepath.Join(d.path, AsideDir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return "", err
	}
	aside, err := os.MkdirTemp(parent, time.Now().UTC().Format("20060102T150405Z-"))
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(workspace)
	for _, entry := range entries {
		if err == nil && entry.Name() != "lost+found" {
			err = move(ctx, filepath.Join(workspace, entry.Name()), filepath.Join(aside, entry.Name()))
		}
	}
	if err != nil {
		_ = os.Remove(aside) // only if it is empty
	}
	return aside, err
}

// moveBack returns to the workspace what it came with and the checkpoint left out, such as a job's fresh virtual environment.
func moveBack(ctx context.Context, aside []string, workspace string, entries []checkpoint.Entry, result *checkpoint.RestoreResult) error {
	for _, e := range entries {
		if filepath.IsAbs(e.Path) || !slices.Contains([]string{"cache", "excluded", "git-ignored", "credential"}, e.Reason) {
			continue
		}
		for _, dir := range aside {
			// A link on the way could lead out of what was moved aside.
			from := filepath.Join(run.RealPath(dir), e.Path)
			if _, err := os.Lstat(from); err != nil || run.RealPath(filepath.Dir(from)) != filepath.Dir(from) {
				continue
			}
			if err := move(ctx, from, filepath.Join(workspace, e.Path)); err != nil {
				return fmt.Errorf("put %q back: %w", e.Path, err)
			}
			result.Missing = slices.DeleteFunc(result.Missing, func(m checkpoint.MissingPath) bool { return m.Path == e.Path })
			result.MissingCount--
			break
		}
	}
	return nil
}

// move removes nothing until all of it has been copied.
func move(ctx context.Context, from, to string) error {
	err := os.Rename(from, to)
	if !errors.Is(err, syscall.EXDEV) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// Each later try would leave one more copy of what it cannot remove.
	if err := syscall.Access(filepath.Dir(from), writable); err != nil {
		return &fs.PathError{Op: "write", Path: filepath.Dir(from), Err: err}
	}
	if err := copyTree(ctx, from, to); err != nil {
		return errors.Join(err, removeTree(to))
	}
	return removeTree(from)
}

const writable = 2 // W_OK

// copyTree keeps modes and times, which [os.CopyFS] does not. Sockets, pipes and devices hold no data, and are left out.
func copyTree(ctx context.Context, from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil || ctx.Err() != nil:
		return errors.Join(err, ctx.Err())
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case info.IsDir():
		err = copyDir(ctx, from, to)
	case info.Mode().IsRegular():
		err = copyFile(from, to)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chtimes(to, time.Time{}, info.ModTime()), os.Chmod(to, info.Mode().Perm()))
}

func copyDir(ctx context.Context, from, to string) error {
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.Mkdir(to, 0o700)
	}
	for _, entry := range entries {
		if err == nil {
			err = copyTree(ctx, filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
		}
	}
	return err
}

func copyFile(from, to string) error {
	src, err := os.OpenFile(from, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}

// removeTree also removes read-only directories, such as those of Go's module cache.
func removeTree(path string) error {
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // RemoveAll reports what matters
		}
		return nil
	})
	return os.RemoveAll(path)
}
