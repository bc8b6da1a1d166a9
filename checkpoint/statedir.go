package checkpoint

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"agent-sidecar/checkpoint/internal/pack"
	"agent-sidecar/checkpoint/internal/tree"
)

const (
	statCacheFile = "stat-cache-1"
	// A key, an inode and a ctime.
	statKeySize   = 16
	statEntrySize = statKeySize + 8 + 8
)

// runState is the directory for one run of one store, within the state
// directory. Several processes may share it.
type runState string

func (r *Run) openState(stateDir string) (runState, error) {
	if stateDir == "" {
		return "", errorOf(ErrInvalid, "no state directory is set")
	}
	dir := filepath.Join(stateDir, "checkpoint", fmt.Sprintf("%s-%.12s", r.id, pack.Sum([]byte(r.store.String()))))
	if err := os.MkdirAll(dir, 0o700); unlessFull(err) != nil {
		return "", fmt.Errorf("the state directory: %w", err)
	}
	return runState(dir), nil
}

func (s runState) path(name string) string { return filepath.Join(string(s), name) }

// unlessFull drops the error of a full volume. Work must reach the store
// regardless, and all that is kept here only serves a restart.
func unlessFull(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return nil
	}
	return err
}

// loadClaim returns the zero value if there is none.
func (s runState) loadClaim() (state claimState, err error) {
	data, err := os.ReadFile(s.path(claimFile))
	if err == nil {
		err = json.Unmarshal(data, &state)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state, fmt.Errorf("read %s: %w", s.path(claimFile), err)
	}
	return state, nil
}

// write has put make a file, and leaves no part of it after a failure. The file is
// new, since ext4 makes whoever truncates one wait for the disk.
func (s runState) write(name string, put func(path string) error) error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return unlessFull(err)
	}
	_ = os.Remove(s.path(name))
	err := put(s.path(name))
	if err != nil {
		_ = os.Remove(s.path(name))
	}
	return unlessFull(err)
}

// saveClaim replaces the claim atomically and durably.
func (s runState) saveClaim(state claimState) error {
	data, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return s.write(claimFile+".new", func(path string) error {
		if err := writeDurably(path, data); err != nil {
			return err
		}
		if err := os.Rename(path, s.path(claimFile)); err != nil {
			return err
		}
		return syncDirectory(string(s))
	})
}

func writeDurably(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

func syncDirectory(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// eachFile calls visit for every file with content, with a key that stands for
// its path, size, mtime and content. The stat cache maps such keys to stamps.
// So it holds for whichever generation it is laid over, and a stale or torn one
// can only miss.
func eachFile(trees rootTrees, visit func(key [statKeySize]byte, n *tree.Node)) {
	var buf []byte
	for path, n := range trees.paths {
		if n.Kind != tree.File || n.Size == 0 {
			continue
		}
		buf = append(append(buf[:0], path...), 0)
		for _, v := range [...]int64{n.Size, n.MTime.Sec, n.MTime.Nsec} {
			buf = binary.AppendVarint(buf, v)
		}
		for _, h := range n.Chunks {
			buf = append(buf, h[:]...)
		}
		sum := pack.Sum(buf)
		visit([statKeySize]byte(sum[:]), n)
	}
}

func (s runState) saveStamps(trees rootTrees) error {
	return s.write(statCacheFile, func(path string) error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		out := bufio.NewWriter(f)
		eachFile(trees, func(key [statKeySize]byte, n *tree.Node) {
			if n.Stamp != (tree.Stamp{}) {
				entry := binary.LittleEndian.AppendUint64(append(out.AvailableBuffer(), key[:]...), n.Stamp.Inode)
				_, _ = out.Write(binary.LittleEndian.AppendUint64(entry, uint64(n.Stamp.CTime))) // Flush has the error
			}
		})
		return errors.Join(out.Flush(), f.Close())
	})
}

// loadStamps gives the files of freshly loaded trees their stamps.
func (s runState) loadStamps(trees rootTrees) {
	data, err := os.ReadFile(s.path(statCacheFile))
	if err != nil {
		return
	}
	stamps := make(map[[statKeySize]byte]tree.Stamp, len(data)/statEntrySize)
	for ; len(data) >= statEntrySize; data = data[statEntrySize:] {
		stamps[[statKeySize]byte(data)] = tree.Stamp{
			Inode: binary.LittleEndian.Uint64(data[statKeySize:]),
			CTime: int64(binary.LittleEndian.Uint64(data[statKeySize+8:])),
		}
	}
	eachFile(trees, func(key [statKeySize]byte, n *tree.Node) { n.Stamp = stamps[key] })
}
