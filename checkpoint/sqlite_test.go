//go:build interop

package checkpoint_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"agent-sidecar/checkpoint"
)

// Each transaction moves money between two rows, so the sum tells half a commit from a whole one.
const (
	sqliteSchema = `create table accounts(id integer primary key, balance, padding); create index by_padding on accounts(padding);
		with recursive n(i) as (select 1 union all select i+1 from n where i < 2000) insert into accounts select i, 0, randomblob(400) from n;`
	sqliteTransfer = `begin; update accounts set balance = balance+1, padding = randomblob(400) where id = 1+(select abs(random()) % 2000);
		update accounts set balance = balance-1, padding = randomblob(400) where id = 1; commit;` + "\n"
)

func sqlite(t *testing.T, database, statements string) string {
	out, err := exec.CommandContext(t.Context(), "sqlite3", "-bail", database, statements).CombinedOutput()
	if err != nil {
		t.Errorf("sqlite3: %v: %s", err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// keepTransferring commits through one connection, which has no busy time-out, and must never fail.
func keepTransferring(t *testing.T, database, setup string, pause time.Duration) (stop func()) {
	writer := exec.CommandContext(t.Context(), "sqlite3", "-bail", database)
	input := must(writer.StdinPipe())
	writer.Stderr = os.Stderr
	check(t, writer.Start())
	must(io.WriteString(input, "pragma synchronous=off; pragma wal_autocheckpoint=20; "+setup+"\n"))
	stopWriting := keepDoing(func() {
		_, _ = io.WriteString(input, sqliteTransfer)
		time.Sleep(pause)
	})
	return func() {
		stopWriting()
		check(t, input.Close())
		check(t, writer.Wait())
	}
}

func TestALiveSQLiteDatabaseIsSavedSound(t *testing.T) {
	for name, c := range map[string]struct {
		mode  string
		write func(t *testing.T, database string) (stop func())
	}{
		"one connection": {"wal", func(t *testing.T, db string) func() { return keepTransferring(t, db, "", time.Millisecond) }},
		"exclusive locking": {"wal", func(t *testing.T, db string) func() {
			return keepTransferring(t, db, "pragma locking_mode=exclusive;", 5*time.Millisecond)
		}},
		"a connection for each commit": {"wal", func(t *testing.T, db string) func() {
			return keepDoing(func() { sqlite(t, db, "pragma synchronous=off;"+sqliteTransfer) })
		}},
		"a rollback journal": {"delete", func(t *testing.T, db string) func() { return keepTransferring(t, db, "", 5*time.Millisecond) }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, nil)
			sqlite(t, f.path("app.db"), "pragma journal_mode="+c.mode+";"+sqliteSchema)
			saver := f.saver()
			f.step(saver)
			stop := c.write(t, f.path("app.db"))
			var generations []checkpoint.Generation
			for range 25 {
				time.Sleep(10 * time.Millisecond)
				_, uploaded := f.step(saver)
				generations = append(generations, uploaded.Generation)
			}
			stop()

			states, partial := map[string]bool{}, 0
			for _, g := range generations {
				restored := f.restore(g.Number) + "/app.db"
				wantEqual(t, fmt.Sprint("generation ", g.Number), sqlite(t, restored, "pragma integrity_check; select sum(balance) from accounts"), "ok 0")
				wantEqual(t, "unstable files", g.Unstable, 0)
				states[sqlite(t, restored, "select balance from accounts where id = 1")] = true
				if g.Partial() {
					partial++
				}
			}
			t.Logf("%d states, %d partial", len(states), partial)
			// Without shared memory there is no lock that spares the writer, so the last sound copy may stand in.
			if locks := name == "one connection" || name == "a connection for each commit"; locks && (partial > 0 || len(states) < 2) {
				t.Errorf("%d generations are partial, and there are %d states", partial, len(states))
			}
			f.step(saver)
			f.wantGeneration(0, f.tree())
		})
	}
}

func TestADeclaredSQLiteDatabaseBringsItsLog(t *testing.T) {
	f, home := newFixture(t, nil), workDir(t)
	f.opts.ExtraRoots = []string{home}
	sqlite(t, home+"/app.db", "pragma journal_mode=wal; create table notes(text)")
	f.save(home + "/app.db")
	must(exec.CommandContext(t.Context(), "sqlite3", home+"/app.db", ".dbconfig no_ckpt_on_close on", "insert into notes values ('only in the log')").Output())
	f.save()
	check(t, os.RemoveAll(home))
	must(f.run.Restore(t.Context(), checkpoint.RestoreOptions{Workspace: workDir(t), ExtraRoots: []string{home}}))
	wantEqual(t, "the notes", sqlite(t, home+"/app.db", "select * from notes"), "only in the log")
}

func TestASavedSQLiteDatabaseKeepsALogThatAPatternMatches(t *testing.T) {
	f := newFixture(t, files{"notes": noise(1, 512), "notes-journal": "no database's"})
	f.opts.Exclude = []string{"*-wal", "*-shm", "*-journal"}
	sqlite(t, f.path("app.db"), "pragma journal_mode=wal; create table notes(text)")
	saver := f.saver()
	for _, want := range []string{"1", "2"} {
		must(exec.CommandContext(t.Context(), "sqlite3", f.path("app.db"), ".dbconfig no_ckpt_on_close on", "insert into notes values (0)").Output())
		f.step(saver)
		wantEqual(t, "the notes", sqlite(t, f.restore(0)+"/app.db", "select count(*) from notes"), want)
	}
	wantEqual(t, "left out", f.leftOut(), map[string]string{"app.db-shm": "excluded", "notes-journal": "excluded"})
}
