package ignore

import (
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"
)

// tick is longer than the steps in which a file's time advances, where that has fractions of a second.
const tick = 20 * time.Millisecond

// A source is a file that a repository was read from.
type source struct {
	name string
	// info is nil if there was no such file.
	info fs.FileInfo
	// racy is whether a further write might leave the same time.
	racy bool
}

func (s source) changed(workspace *os.Root) bool {
	now, _ := workspace.Stat(s.name)
	if now == nil || s.info == nil {
		return now != s.info
	}
	return !os.SameFile(now, s.info) || (!now.IsDir() && (s.racy || now.Size() != s.info.Size() || !now.ModTime().Equal(s.info.ModTime())))
}

// Current reports whether OpenRepo would give the same Scope again. For nil it does not know.
func (s *Scope) Current(workspace *os.Root) bool {
	return s != nil && !slices.ContainsFunc(s.repo.sources, func(s source) bool { return s.changed(workspace) })
}

func (r *repo) note(workspace *os.Root, name string) {
	info, _ := workspace.Stat(name)
	racy := info != nil && (time.Since(info.ModTime()) < tick || (info.ModTime().Nanosecond() == 0 && time.Since(info.ModTime()) < 2*time.Second))
	r.sources = append(r.sources, source{name, info, racy})
}

func (r *repo) readFile(workspace *os.Root, name string, limit int64) ([]byte, error) {
	r.note(workspace, name)
	f, err := workspace.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fs.ErrInvalid
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}
