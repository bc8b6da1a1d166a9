package agents

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// database describes an agent that keeps every project's sessions in one file. A run gets a file of its own.
type database struct {
	// variable names the file.
	variable string
	// The commands: export prints the session that follows it, and load reads the file that follows it.
	export, load []string
	// latest returns the session that the agent would continue, or "".
	latest func(ask func(args ...string) ([]byte, error)) (string, error)
	// file is the usual one, in the agent's home.
	file string
	// organisation is a command that prints a JSON list, which is empty unless the file holds a login that brings settings.
	organisation []string
}

// Database moves sessions between an agent's usual database and a run's.
type Database struct {
	launch     *Launch
	usual, own string
}

// UseDatabase gives the agent a database of its own in dir. It returns nil if the agent has none.
func (l *Launch) UseDatabase(ctx context.Context, dir string) (*Database, error) {
	if l.agent.database == nil {
		return nil, nil
	}
	d := &Database{launch: l, usual: l.getenv(l.agent.database.variable), own: filepath.Join(dir, l.agent.Name+".db")}
	if d.usual != "" || exists(filepath.Join(l.home(), l.agent.database.file)) {
		// A release that cannot answer has no such logins.
		if logins, _ := d.ask(ctx, d.usual, l.agent.database.organisation...); gjson.GetBytes(logins, "#").Int() > 0 {
			return nil, fmt.Errorf("%s is signed in to an organisation, whose settings it would lose with the database that a run gives it; "+
				"sign out, or give --no-checkpoints", l.agent.Name)
		}
	}
	l.setenv(l.agent.database.variable, d.own)
	return d, nil
}

// HasDatabase reports whether the agent keeps its sessions in one.
func (l *Launch) HasDatabase() bool { return l.agent.database != nil }

// Exists reports whether the run's database has been made.
func (d *Database) Exists() bool { return exists(d.own) }

// Borrow copies a session, or with "" the latest, from the usual database. It returns "" if there is none.
func (d *Database) Borrow(ctx context.Context, id string) (_ string, err error) {
	if id == "" {
		id, err = d.launch.agent.database.latest(func(args ...string) ([]byte, error) { return d.ask(ctx, d.usual, args...) })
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
	commands := d.launch.agent.database
	exported, err := d.ask(ctx, from, append(slices.Clone(commands.export), id)...)
	if err != nil {
		return err
	}
	file, err := d.launch.writeScratch("session.json", string(exported))
	if err == nil {
		_, err = d.ask(ctx, to, append(slices.Clone(commands.load), file)...)
	}
	return err
}

func (d *Database) ask(ctx context.Context, file string, args ...string) ([]byte, error) {
	l := d.launch
	if l.hidden {
		return nil, fmt.Errorf("%s is started by a script, and cannot be asked", l.agent.Name)
	}
	// Output goes to a file, since the agent may exit before it has filled a pipe.
	name, err := l.writeScratch("output", "")
	if err != nil {
		return nil, err
	}
	out, err := os.Create(name)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, l.program[0], slices.Concat(l.program[1:], args)...)
	cmd.Dir, cmd.Env = l.place.Dir, append(slices.Clone(l.place.Env), l.agent.database.variable+"="+file)
	cmd.Stdout, cmd.Stderr = out, &complaint
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s %s: %w: %.300s", l.agent.Name, args[0], err, strings.Join(strings.Fields(complaint.String()), " "))
	}
	return os.ReadFile(out.Name())
}
