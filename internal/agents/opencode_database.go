package agents

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const databaseVariable = "OPENCODE_DB"

// Database moves sessions between the file in which opencode keeps every project's, and a run's own.
type Database struct {
	launch     *Launch
	usual, own string
}

// HasDatabase reports whether the agent keeps its sessions in one.
func (l *Launch) HasDatabase() bool { return l.Mode != Unknown && l.agent.transcripts == nil }

// UseDatabase gives such an agent a database of its own in dir.
func (l *Launch) UseDatabase(ctx context.Context, dir string) (*Database, error) {
	d := &Database{launch: l, usual: l.getenv(databaseVariable), own: filepath.Join(dir, "opencode.db")}
	if d.usual != "" || exists(filepath.Join(l.home(), "opencode.db")) {
		// A release that cannot answer has no such logins.
		logins, _ := d.ask(ctx, d.usual, "db", "select 1 from account_state where active_org_id is not null", "--format", "json")
		if gjson.GetBytes(logins, "#").Int() > 0 {
			return nil, errors.New("opencode is signed in to an organisation, whose settings it would lose with the database that a run gives it; " +
				"sign out, or give --no-checkpoints")
		}
	}
	l.setenv(databaseVariable, d.own)
	return d, nil
}

// Exists reports whether the run's database has been made. d may be nil.
func (d *Database) Exists() bool { return d != nil && exists(d.own) }

// Borrow copies a session, or with "" the latest, from the usual database. It returns "" if there is none.
func (d *Database) Borrow(ctx context.Context, id string) (_ string, err error) {
	if id == "" {
		var list []byte
		list, err = d.ask(ctx, d.usual, "session", "list", "--format", "json", "--max-count", "1")
		id = gjson.GetBytes(list, "0.id").Str
	}
	if id == "" || err != nil {
		return "", err
	}
	return id, d.copy(ctx, id, d.usual, d.own)
}

// Return copies a session to the usual database, where the agent finds it without the sidecar.
// What is there already stays as it is.
func (d *Database) Return(ctx context.Context, id string) error {
	return d.copy(ctx, id, d.own, d.usual)
}

// Relocate ties a session to the working directory.
func (d *Database) Relocate(ctx context.Context, id string) error {
	return d.copy(ctx, id, d.own, d.own)
}

func (d *Database) copy(ctx context.Context, id, from, to string) error {
	exported, err := d.ask(ctx, from, "export", id)
	if err != nil {
		return err
	}
	file, err := d.launch.writeScratch("session.json", string(exported))
	if err == nil {
		_, err = d.ask(ctx, to, "import", file)
	}
	return err
}

func (d *Database) ask(ctx context.Context, file string, args ...string) ([]byte, error) {
	l := d.launch
	dir, err := l.scratchDir()
	if err != nil {
		return nil, err
	}
	// Output goes to a file, since the agent may exit before it has filled a pipe.
	out, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		return nil, err
	}
	defer out.Close()
	var complaint bytes.Buffer
	cmd := l.command(ctx, l.Dir, slices.Concat(l.program, args))
	cmd.Env, cmd.Stdout, cmd.Stderr = l.Env.With(databaseVariable, file), out, &complaint
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s %s: %w: %.300s", l.agent.Name, args[0], err, strings.Join(strings.Fields(complaint.String()), " "))
	}
	return os.ReadFile(out.Name())
}
