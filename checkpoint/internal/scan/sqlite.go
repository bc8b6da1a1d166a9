package scan

import (
	"slices"
	"strings"
	"time"

	"agent-sidecar/checkpoint/internal/dirfd"
	"agent-sidecar/checkpoint/internal/tree"
)

// An SQLite database is sound only together with its log or journal of the same
// moment, so they are read as one. See sqlite.org/walformat.html and lockingv3.html.
const (
	sqliteMagic = "SQLite format 3\x00"
	// Every page size is a multiple of this.
	sqliteBlock = 512

	walSuffix, shmSuffix, journalSuffix = "-wal", "-shm", "-journal"

	// Bytes of the -shm file that readers lock. The first stops checkpoints, and the second the log's restart.
	firstReadLock, lastReadLock = 123, 127
	// Bytes of the database that readers lock, and a writer while it changes that file.
	sharedLock, sharedLockSize = 0x40000002, 510

	// databaseTime is for how long a database is tried again, after readTries.
	databaseTime = 250 * time.Millisecond
)

// databaseSuffixes is in the order of reading.
var databaseSuffixes = [...]string{"", walSuffix, journalSuffix, shmSuffix}

// A database is the files in parent whose names are name and one of databaseSuffixes.
type database struct {
	*folder
	name string
}

// changedDatabases returns the files of dir that have or had a log or a journal, unless all is as it was.
func changedDatabases(dir, old *tree.Node) (names []string) {
	for _, n := range dir.Children() {
		if n.Kind != tree.File || n.Size%sqliteBlock != 0 || n.Flags&tree.Unreadable != 0 {
			continue
		}
		logged, changed := false, false
		for _, suffix := range databaseSuffixes {
			now, then := dir.Child(n.Name+suffix), old.Child(n.Name+suffix)
			logged = logged || (suffix != "" && (isFile(now) || isFile(then) || byPattern(now)))
			changed = changed || !tree.Same(now, then)
		}
		if logged && changed {
			names = append(names, n.Name)
		}
	}
	return names
}

func isFile(n *tree.Node) bool { return n != nil && n.Kind == tree.File }

// byPattern reports whether n was left out by a pattern. A .gitignore often has
// "*-wal" beside a tracked database, which is not sound without it.
func byPattern(n *tree.Node) bool {
	return n != nil && n.Kind == tree.LeftOut && (n.Reason == tree.Excluded || n.Reason == tree.GitIgnored)
}

func inDatabase(name string, databases []string) bool {
	return len(databases) > 0 && slices.ContainsFunc(databaseSuffixes[:], func(suffix string) bool {
		base, ok := strings.CutSuffix(name, suffix)
		_, found := slices.BinarySearch(databases, base)
		return ok && found
	})
}

func looksLikeDatabase(f dirfd.File, info dirfd.Info) bool {
	if info.Size%sqliteBlock != 0 {
		return false
	}
	var start [len(sqliteMagic)]byte
	_, _ = f.ReadAt(start[:], 0)
	return string(start[:]) == sqliteMagic
}

// A databaseState is what tells whether a copy between two of them is sound.
type databaseState struct {
	// writing is whether a writer may be changing the database file.
	writing bool
	stamp   tree.Stamp
	// header has a count of commits, and walHeader a salt that changes when the log restarts.
	header    [100]byte
	walHeader [32]byte
}

func (s databaseState) isSQLite() bool { return string(s.header[:len(sqliteMagic)]) == sqliteMagic }

func (s databaseState) usesWAL() bool { return s.isSQLite() && s.header[18] == 2 }

func (d database) state(dir dirfd.Dir) (s databaseState) {
	if f, _, err := dir.OpenRead(d.name); err == nil {
		s.writing = f.LockedForWriting(sharedLock, sharedLockSize)
		info, _ := f.Stat()
		s.stamp = info.Stamp
		_, _ = f.ReadAt(s.header[:], 0)
		_ = f.Close()
	}
	start, _ := dir.ReadStart(d.name+walSuffix, int64(len(s.walHeader)))
	copy(s.walHeader[:], start)
	return s
}

// readDatabase puts a sound copy of d into its parent: of this moment if it can, or else the last one.
func (r *reader) readDatabase(d database) {
	lookAgainAtDatabase(d.root.watched, tree.Join(d.dir, d.name))
	var locks []dirfd.File
	defer func() {
		for _, f := range locks {
			_ = f.Close()
		}
	}()
	for try, began := 1, time.Now(); r.ctx.Err() == nil; try++ {
		dir, err := r.at(d.folder)
		if err != nil {
			r.readMembers(d, false, try == 1) // which deals with the error
			return
		}
		// These locks hold up no writer: they only let the log grow meanwhile.
		if f, _, err := dir.OpenRead(d.name + shmSuffix); err == nil {
			f.LockShared(lastReadLock, 1)
			f.LockShared(firstReadLock, 1)
			locks = append(locks, f)
		}
		before := d.state(dir)
		if try > 1 && before.usesWAL() {
			// This keeps a connection that closes from folding the log in. Without a log it would fail commits.
			if f, _, err := dir.OpenRead(d.name); err == nil {
				f.LockShared(sharedLock, sharedLockSize)
				locks = append(locks, f)
			}
		}
		idle := settled(before.stamp, time.Now())
		r.readMembers(d, before.isSQLite(), try == 1)
		after := d.state(dir)
		switch {
		case before.walHeader == after.walHeader && before.walHeader != [32]byte{}:
			// Whatever a checkpoint wrote meanwhile is in the log, which was read later.
			return
		case before == after && before.usesWAL() && !idle && try == 1:
			// A whole connection may have come and gone within one tick of the file's time.
		case before == after && (!before.writing || idle && isFile(d.parent.Child(d.name+journalSuffix))):
			return
		case before == after && idle:
			r.markTorn(d, "a transaction without a journal may be half written")
			return
		case try >= readTries && time.Since(began) > databaseTime:
			r.keepLastCopy(d)
			return
		}
		if before != after {
			d.root.moved.Store(true)
		}
		time.Sleep(time.Millisecond)
	}
}

// readMembers reads each of d's files once, those too that have appeared since the walk.
func (r *reader) readMembers(d database, isSQLite, count bool) {
	for _, suffix := range databaseSuffixes {
		name := d.name + suffix
		old := d.parent.Child(name)
		if isSQLite && suffix != shmSuffix && byPattern(old) {
			old = nil
		} else if old != nil && old.Kind != tree.File {
			continue
		}
		dir, err := r.at(d.folder)
		var f dirfd.File
		var info dirfd.Info
		if err == nil {
			f, info, err = dir.OpenRead(name)
		}
		if old == nil && err != nil {
			continue
		}
		n := &tree.Node{Meta: tree.Meta{Name: name, Kind: tree.File}}
		if old != nil {
			n.Flags, n.Size = old.Flags&tree.Declared, old.Size
		}
		switch {
		case err != nil:
		case old != nil && old.Stamp == info.Stamp && old.Size == info.Size && old.MTime == info.MTime:
			n = old
			_ = f.Close()
		default:
			if count {
				r.filesRead.Add(1)
			}
			// SQLite writes with system calls, apart from the -shm file, which it rebuilds.
			_, err = r.readOpen(f, info, tree.Join(d.dir, name), n, info.Stamp)
			_ = f.Close()
		}
		if err != nil {
			n = d.root.failed(tree.Join(d.dir, name), name, err)
		}
		d.parent.SetChild(name, n)
	}
}

func (r *reader) markTorn(d database, why string) {
	if n := d.parent.Child(d.name); isFile(n) {
		own := *n // n may belong to the previous tree too.
		r.markUnstable(d.dir, &own, why)
		d.parent.SetChild(d.name, &own)
	}
}

// keepLastCopy replaces a copy that may be torn by the last sound one, if there is one.
func (r *reader) keepLastCopy(d database) {
	path := tree.Join(d.dir, d.name)
	for _, suffix := range databaseSuffixes {
		old := d.root.previous.Find(path + suffix)
		if (suffix == "" || isFile(old)) && (!isFile(old) || old.Flags&tree.Unstable != 0 || !d.root.stored(old)) {
			r.markTorn(d, "the database kept changing while it was read, and may be torn")
			return
		}
	}
	r.report(tree.Join(d.root.prefix, path), "the database kept changing while it was read")
	for _, suffix := range databaseSuffixes {
		var n *tree.Node
		if old := d.root.previous.Find(path + suffix); old != nil {
			n = &tree.Node{Meta: old.Meta, Chunks: old.Chunks}
			if suffix == "" {
				n.Flags |= tree.Unreadable
			}
		}
		d.parent.SetChild(d.name+suffix, n)
	}
}
