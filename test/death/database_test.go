//go:build interop

package death_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	databaseName = "app.db"
	// The log is folded back every few commits, which is when a plain copy tears.
	schema = `PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=16;
BEGIN;
CREATE TABLE IF NOT EXISTS account(id INTEGER PRIMARY KEY, balance INTEGER, filler BLOB);
CREATE INDEX IF NOT EXISTS by_balance ON account(balance);
CREATE TABLE IF NOT EXISTS transfer(id INTEGER PRIMARY KEY);
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i+1 FROM n WHERE i < 299) INSERT OR IGNORE INTO account SELECT i, 0, randomblob(1000) FROM n;
COMMIT;
`
	transfer = `BEGIN; UPDATE account SET balance = balance - 1 WHERE id = %d; UPDATE account SET balance = balance + 1 WHERE id = %d;
INSERT INTO transfer DEFAULT VALUES; COMMIT;
`
)

// writeDatabase moves money between accounts until ctx ends, and is then killed.
func writeDatabase(ctx context.Context, t *testing.T, workspace string) {
	cmd := exec.CommandContext(ctx, "sqlite3", "-bail", filepath.Join(workspace, databaseName))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Error(err)
		return
	}
	_, err = io.WriteString(input, schema)
	for i := 0; err == nil && sleep(ctx, 5*time.Millisecond); i++ {
		_, err = fmt.Fprintf(input, transfer, i*7%300, i*13%300)
	}
	if _ = cmd.Wait(); stderr.Len() > 0 {
		t.Errorf("the database's writer failed: %s", &stderr)
	}
}

// checkDatabase returns the number of transfers. It opens a copy, since opening can repair.
func checkDatabase(workspace string) (rows int, err error) {
	dir, err := os.MkdirTemp("", "database")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	for _, name := range []string{databaseName, databaseName + "-wal", databaseName + "-shm", databaseName + "-journal"} {
		content, err := os.ReadFile(filepath.Join(workspace, name))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), content, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	const query = "PRAGMA integrity_check; SELECT sum(balance) FROM account; SELECT count(*) FROM transfer;"
	cmd := exec.Command("sqlite3", "-bail", filepath.Join(dir, databaseName))
	cmd.Stdin = strings.NewReader(schema + query)
	out, err := cmd.CombinedOutput()
	count, sound := strings.CutPrefix(strings.TrimSpace(string(out)), "wal\n16\nok\n0\n")
	if err != nil || !sound {
		return 0, errors.Join(err, fmt.Errorf("sqlite3 says %.300q", out))
	}
	return strconv.Atoi(count)
}
