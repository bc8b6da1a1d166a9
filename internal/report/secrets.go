package report

import (
	"context"
	"errors"
	"slices"

	"agent-sidecar/checkpoint"
	"agent-sidecar/internal/run"
	"agent-sidecar/internal/secret"
)

// newDiffer returns a differ that knows the run's secrets, and masks the history by them.
// It takes the values from the secret files of the generations too.
func newDiffer(ctx context.Context, stored *checkpoint.Run, h *run.History, opts Options, generations ...uint64) (Differ, error) {
	d := Differ{files: stored.NewFileReader()}
	if opts.ShowSecrets {
		return d, nil
	}
	w := new(secret.Watcher)
	d.secrets = &w.Set
	w.AddEnviron(opts.Environ)
	// An earlier release left no marks, so the values must come from the files: those that are stored, and those that are still here.
	if i := slices.IndexFunc(h.Pods, func(p *run.Pod) bool { return !p.Masked }); i >= 0 {
		w.Workspace = h.Pods[i].Workspace
		w.Look()
		generations = append(generations, 0)
	}
	if err := d.addChangedSecrets(ctx, h); err != nil {
		return d, err
	}
	for _, number := range generations {
		if err := d.addStoredSecrets(ctx, stored, number); err != nil {
			return d, err
		}
	}
	w.Wait(ctx)
	h.Mask(d.secrets)
	return d, nil
}

// addChangedSecrets reads each secret file before and after each change. Its pod may have ended before it did.
func (d Differ) addChangedSecrets(ctx context.Context, h *run.History) error {
	type version struct {
		generation uint64
		path       string
	}
	versions := map[version]bool{}
	for _, g := range h.Generations {
		for _, c := range g.Value.Changes {
			if secret.HoldsSecrets(c.Path) {
				versions[version{g.Value.Parent, c.Path}], versions[version{g.Value.Number, c.Path}] = true, true
			}
		}
	}
	for v := range versions {
		if err := d.addSecretFile(ctx, v.generation, v.path); err != nil {
			return err
		}
	}
	return nil
}

// addStoredSecrets reads the secret files of a generation, the newest for 0.
func (d Differ) addStoredSecrets(ctx context.Context, stored *checkpoint.Run, number uint64) error {
	g, err := stored.Generation(ctx, number)
	if err != nil {
		return unlessGone(err)
	}
	entries, err := stored.Entries(ctx, g.Number)
	for _, e := range entries {
		if err == nil && e.Type == "file" && secret.HoldsSecrets(e.Path) {
			err = d.addSecretFile(ctx, g.Number, e.Path)
		}
	}
	return unlessGone(err)
}

func (d Differ) addSecretFile(ctx context.Context, generation uint64, path string) error {
	_, content, err := d.files.Read(ctx, generation, path, secret.MaxFile)
	d.secrets.AddFile(string(content))
	return unlessGone(err)
}

// unlessGone lets a view go on without what retention or damage has taken.
func unlessGone(err error) error {
	if errors.Is(err, checkpoint.ErrNotFound) || errors.Is(err, checkpoint.ErrDamaged) {
		return nil
	}
	return err
}
