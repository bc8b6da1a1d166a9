package config

import "slices"

// CheckpointOnly returns the keys that the user changed, and that only checkpoints use.
func (c *Config) CheckpointOnly() (changed []string) {
	all, defaults := c.settings(), new(Default()).settings()
	names := keys(all)
	for i := slices.Index(names, "state_dir"); i <= slices.Index(names, "keep_hourly"); i++ {
		if all[i].value.String() != defaults[i].value.String() {
			changed = append(changed, names[i])
		}
	}
	return changed
}
