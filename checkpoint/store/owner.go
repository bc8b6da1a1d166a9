package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

func ownerOf(info fs.FileInfo) (uid, gid int) {
	st := info.Sys().(*syscall.Stat_t)
	return int(st.Uid), int(st.Gid)
}

// followOwner keeps a new file or folder usable by the owner of the folder that it lies in.
// Otherwise one command by an operator could lock every later pod out.
func (d directory) followOwner(f *os.File) error {
	path := filepath.Dir(f.Name())
	folder, err := os.Stat(path)
	if err != nil {
		return err
	}
	made, err := f.Stat()
	if err != nil {
		return err
	}
	uid, gid := ownerOf(folder)
	switch maker, _ := ownerOf(made); {
	case maker == uid:
		return nil
	case maker == 0:
		if err := f.Chown(uid, gid); err != nil {
			return fmt.Errorf("%s belongs to user %d, who could not read what this process writes there; run it as that user: %w", path, uid, err)
		}
		return nil
	case path == string(d):
		// A volume's top often belongs to root and is open to all, which says nothing of the runs in it.
		return nil
	}
	// Only root can give a file away. This user got in through the folder's group or its open mode.
	_ = f.Chown(-1, gid)
	mode := folder.Mode() & (fs.ModeSetgid | 0o077)
	if !made.IsDir() {
		mode &= 0o066
	}
	return f.Chmod(made.Mode().Perm() | mode)
}

// explain names the user whose file or folder this process may not use.
func (d directory) explain(err error) error {
	denied, ok := errors.AsType[*fs.PathError](err)
	if !ok || !errors.Is(err, syscall.EACCES) {
		return err
	}
	for path := denied.Path; len(path) >= len(d) && path != "/"; path = filepath.Dir(path) {
		if info, statErr := os.Stat(path); statErr == nil {
			uid, _ := ownerOf(info)
			return fmt.Errorf("%w; %s belongs to user %d, and this process is user %d", err, path, uid, os.Geteuid())
		}
	}
	return err
}
