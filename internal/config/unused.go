package config

import "slices"

// CheckpointOnly returns the keys that the user set, and that only checkpoints use.
func (c *Config) CheckpointOnly() []string {
	all := keys(c.settings())
	section := all[slices.Index(all, "state_dir") : slices.Index(all, "keep_hourly")+1]
	return slices.DeleteFunc(section, func(key string) bool { return !c.IsSet(key) })
}
