package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const tempPrefix = ".tmp-"

// directory is a Backend on a file system. An object is written under a
// temporary name, synced, and then hard-linked to its key: unlike a rename, a
// link fails if another process got there first.
type directory string

func (d directory) path(key string) string { return filepath.Join(string(d), key) }

func (d directory) Create(ctx context.Context, key string, body Body) (string, error) {
	for try := 1; ; try++ {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		// The deletion of a run may take the new folder.
		if version, err := d.create(d.path(key), fromStart(body)); !errors.Is(err, fs.ErrNotExist) || try == 5 {
			return version, d.explain(err)
		}
	}
}

func (d directory) create(path string, body io.Reader) (version string, err error) {
	folder := filepath.Dir(path)
	if err := d.makeFolder(folder); err != nil {
		return "", err
	}
	f, err := createLocked(folder)
	if err != nil {
		return "", err
	}
	defer func() {
		_ = os.Remove(f.Name())
		_ = f.Close()
	}()
	if err := d.followOwner(f); err != nil {
		return "", err
	}
	if _, err := io.Copy(f, body); err != nil {
		return "", err
	}
	if err := f.Sync(); err != nil {
		return "", err
	}
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if err := os.Link(f.Name(), path); errors.Is(err, fs.ErrExist) {
		return "", ErrExists
	} else if err != nil {
		return "", err
	}
	return versionOf(info), syncFolder(folder)
}

func versionOf(info fs.FileInfo) string { return strconv.FormatInt(info.ModTime().UnixNano(), 10) }

// createLocked returns a temporary file, whose lock tells Tidy that its writer
// lives. Where locks do not work, Tidy gets none either.
func createLocked(folder string) (*os.File, error) {
	for {
		f, err := os.CreateTemp(folder, tempPrefix)
		if err != nil {
			return nil, err
		}
		_ = syscall.Flock(int(f.Fd()), syscall.LOCK_EX)
		if _, err := os.Lstat(f.Name()); !errors.Is(err, fs.ErrNotExist) {
			return f, nil
		}
		_ = f.Close() // Tidy got the lock first
	}
}

func (d directory) Link(_ context.Context, from, to string) error {
	folder := filepath.Dir(d.path(to))
	if err := d.makeFolder(folder); err != nil {
		return d.explain(err)
	}
	if os.Link(d.path(from), d.path(to)) != nil {
		return nil //nolint:nilerr // it is there already, or it will be written anew
	}
	return syncFolder(folder)
}

// makeFolder is a durable os.MkdirAll.
func (d directory) makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := d.makeFolder(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); errors.Is(err, fs.ErrExist) {
		return syncFolder(parent)
	} else if err != nil {
		return err
	}
	if len(path) > len(d) {
		f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(d.followOwner(f), f.Close()); err != nil {
			_ = os.Remove(path)
			return err
		}
	}
	return syncFolder(parent)
}

func syncFolder(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d directory) Read(ctx context.Context, key string, offset, n int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(d.path(key), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", key, ErrMissing)
	} else if err != nil {
		return nil, d.explain(err)
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	buf := make([]byte, max(0, min(n, info.Size()-offset)))
	_, err = f.ReadAt(buf, offset)
	return buf, err
}

func (d directory) entries(ctx context.Context, folder string) ([]fs.DirEntry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(d.path(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, d.explain(err)
}

func isTemp(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), tempPrefix) }

func (d directory) List(ctx context.Context, folder, after string) ([]Object, error) {
	entries, err := d.entries(ctx, folder)
	list := make([]Object, 0, len(entries))
	for _, e := range entries {
		if isTemp(e) || e.Name() <= after {
			continue
		}
		info, err := e.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		list = append(list, Object{Name: e.Name(), Size: info.Size(), ModTime: info.ModTime(), Version: versionOf(info)})
	}
	return list, err
}

func (d directory) Delete(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := os.Remove(d.path(key))
	if err == nil {
		err = syncFolder(filepath.Dir(d.path(key)))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d directory) Tidy(ctx context.Context, folder string, andFolder bool) error {
	entries, err := d.entries(ctx, folder)
	for _, e := range entries {
		if isTemp(e) {
			removeAbandoned(filepath.Join(d.path(folder), e.Name()))
		}
	}
	if andFolder {
		_ = syscall.Rmdir(d.path(folder))
	}
	return err
}

func removeAbandoned(path string) {
	f, err := os.OpenFile(path, os.O_RDWR|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	if syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		_ = os.Remove(path)
	}
	_ = f.Close()
}

func (directory) Close() error { return nil }
