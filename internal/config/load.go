package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const envPrefix = "SIDECAR_"

// Loader turns a command's parsed flags, the environment and the file into a [Config].
type Loader struct {
	defaults Config
	file     string
	flags    map[string]*flagValue
}

// Bind adds --config to flags, and a flag for each of the keys, or for every
// setting if no key is given. The other settings still come from variables and the file.
func Bind(flags *pflag.FlagSet, defaults Config, only ...string) *Loader {
	l := &Loader{defaults: defaults, flags: map[string]*flagValue{}}
	flags.SortFlags = false
	flags.StringVar(&l.file, "config", "", "YAML configuration `file`")
	all := defaults.settings()
	if len(only) == 0 {
		only = keys(all)
	}
	for _, key := range only {
		s, ok := find(all, key)
		if !ok {
			panic("config: no setting " + key)
		}
		v := &flagValue{kind: "string"}
		l.flags[key] = v
		flag := flags.VarPF(v, flagName(key), "", s.help)
		switch s.value.(type) {
		case scalar[bool], scalar[*bool]:
			v.kind, flag.NoOptDefVal = "bool", "true"
		}
		if shown := s.value.String(); !slices.Contains([]string{"", "false", "0", "0s", "auto"}, shown) {
			flag.Usage += " (default " + shown + ")"
		}
	}
	return l
}

// flagValue only collects: flags are applied last, after the file that one of them names.
type flagValue struct {
	kind  string
	given []string
}

func (v *flagValue) Set(s string) error {
	v.given = append(v.given, s)
	return nil
}

func (v *flagValue) String() string { return "" }
func (v *flagValue) Type() string   { return v.kind }

// Load returns the merged settings, or an error that joins an [*Error] for
// each bad one. environ has the form of [os.Environ].
func (l *Loader) Load(environ []string) (Config, error) {
	c := l.defaults
	c.origins = map[string]string{}
	var errs []error
	file := l.file
	if file == "" {
		file = Getenv(environ, envName("config"))
	}
	if file != "" {
		errs = append(errs, c.readFile(file))
	}
	for _, s := range c.settings() {
		var origin string
		var err error
		if flag := l.flags[s.key]; flag != nil && len(flag.given) > 0 {
			origin = "--" + flagName(s.key)
			switch s.value.(type) {
			case labelList:
				err = errors.Join(s.value.Set(Getenv(environ, envName(s.key))), s.value.(listValue).setAll(flag.given))
			case *list, priceList:
				err = s.value.(listValue).setAll(flag.given)
			default:
				err = s.value.Set(flag.given[len(flag.given)-1])
			}
		} else if text := Getenv(environ, envName(s.key)); text != "" {
			origin, err = envName(s.key), s.value.Set(text)
		} else {
			continue
		}
		c.origins[s.key] = origin
		if err != nil {
			errs = append(errs, c.Invalid(s.key, err))
		}
	}
	c.warnOfMisspeltVariables(environ)
	c.findRouteKeys(environ)
	return c, errors.Join(errs...)
}

// warnOfMisspeltVariables keeps to near misses, since Kubernetes sets
// SIDECAR_PORT and the like for any Service named sidecar.
func (c *Config) warnOfMisspeltVariables(environ []string) {
	known := append(keys(c.settings()), "config")
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		rest, ours := strings.CutPrefix(name, envPrefix)
		if !ours {
			continue
		}
		if key := likelyKey(rest, known); key != "" && envName(key) != name {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%q is no setting and is ignored; did you mean %s?", name, envName(key)))
		}
	}
}

// Getenv returns the last value that environ gives name, or "".
func Getenv(environ []string, name string) string {
	for _, entry := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// likelyKey returns the key that was most likely meant, or "".
func likelyKey(typed string, known []string) string {
	typed = strings.ToLower(strings.ReplaceAll(typed, "-", "_"))
	best, limit := "", min(len(typed)/3, 2)
	for _, key := range known {
		if len(typed) > len(key)+limit {
			continue
		}
		if d := editDistance(typed, key); d <= limit {
			best, limit = key, d-1
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
