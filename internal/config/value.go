package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// value parses a setting from text, so that flags, variables and the file all read alike.
type value interface {
	Set(string) error
	String() string
}

// listValue is a value that can also be given item by item.
type listValue interface {
	value
	setAll([]string) error
}

type scalar[T comparable] struct {
	to     *T
	parse  func(string) (T, error)
	format func(T) string
}

func (s scalar[T]) Set(text string) error {
	v, err := s.parse(strings.TrimSpace(text))
	if err == nil {
		*s.to = v
	}
	return err
}

func (s scalar[T]) String() string { return s.format(*s.to) }

func checked(to *string, parse func(string) (string, error)) value {
	return scalar[string]{to, parse, func(s string) string { return s }}
}

func text(to *string) value {
	return checked(to, func(s string) (string, error) { return s, nil })
}

func path(to *string) value { return checked(to, expandHome) }

// expandHome does what a shell would have, since none sees a file's values or --flag=~/x.
func expandHome(s string) (string, error) {
	if s != "~" && !strings.HasPrefix(s, "~/") {
		return s, nil
	}
	home, err := os.UserHomeDir()
	return home + s[1:], err
}

var variablePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func variableName(to *string) value {
	return checked(to, func(s string) (string, error) {
		if !variablePattern.MatchString(s) {
			// The value is not quoted: it may be the key itself.
			return "", errors.New("want the name of an environment variable, such as ANTHROPIC_API_KEY, with no $")
		}
		return s, nil
	})
}

func address(to *string) value {
	return checked(to, func(s string) (string, error) {
		_, port, err := net.SplitHostPort(s)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil {
			return "", fmt.Errorf("%q is not an address; write host:port, such as 127.0.0.1:7461", s)
		}
		return s, nil
	})
}

func duration(to *time.Duration) value {
	parse := func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(s)
		if err != nil || d < 0 {
			return 0, fmt.Errorf("%q is not a length of time; write a number and a unit, such as 500ms, 90s, 5m or 2h", s)
		}
		return d, nil
	}
	return scalar[time.Duration]{to, parse, func(d time.Duration) string {
		if d > 0 && d%time.Minute == 0 {
			return fmt.Sprintf("%dm", d/time.Minute)
		}
		return d.String()
	}}
}

func size(to *int64) value {
	parse := func(s string) (int64, error) {
		n, err := humanize.ParseBytes(s)
		// The library drops commas, and so would read 1,5GiB as 15GiB.
		if err != nil || n > math.MaxInt64 || strings.Contains(s, ",") {
			return 0, fmt.Errorf("%q is not a size; write a number and a unit, such as 512KiB, 64MiB or 1.5GiB", s)
		}
		return int64(n), nil
	}
	return scalar[int64]{to, parse, func(n int64) string {
		units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
		for len(units) > 1 && n > 0 && n%1024 == 0 {
			n, units = n/1024, units[1:]
		}
		return strconv.FormatInt(n, 10) + units[0]
	}}
}

func count(to *int) value {
	return scalar[int]{to, func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < 0 {
			return 0, fmt.Errorf("%q is not a whole number of 0 or more", s)
		}
		return n, nil
	}, strconv.Itoa}
}

func share(to *float64) value {
	return scalar[float64]{to, func(s string) (float64, error) {
		f, err := strconv.ParseFloat(s, 64)
		if err != nil || math.IsNaN(f) || f < 0 || f > 1 {
			return 0, fmt.Errorf("%q is not a share from 0 to 1; write 0.05 for 5%%", s)
		}
		return f, nil
	}, func(f float64) string { return strconv.FormatFloat(f, 'g', -1, 64) }}
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

func boolean(to *bool) value { return scalar[bool]{to, parseBool, strconv.FormatBool} }

// negated is a switch that is on by default, kept in a field whose zero value says so.
func negated(to *bool) value {
	return scalar[bool]{to, func(s string) (bool, error) {
		on, err := parseBool(s)
		return !on, err
	}, func(off bool) string { return strconv.FormatBool(!off) }}
}

func oneOf(s string, options []string) (string, error) {
	if lower := strings.ToLower(s); slices.Contains(options, lower) {
		return lower, nil
	}
	return "", fmt.Errorf("%q is not one of %s", s, strings.Join(options, ", "))
}

func choice(to *string, options ...string) value {
	return checked(to, func(s string) (string, error) { return oneOf(s, options) })
}

// autoOr is a choice whose zero value is written "auto".
func autoOr[T ~string](to *T, options ...T) value {
	names := []string{"auto"}
	for _, o := range options {
		names = append(names, string(o))
	}
	return scalar[T]{to, func(s string) (T, error) {
		name, err := oneOf(s, names)
		return T(strings.TrimPrefix(name, "auto")), err
	}, func(v T) string {
		if v == "" {
			return "auto"
		}
		return string(v)
	}}
}

func level(to *slog.Level) value {
	return scalar[slog.Level]{to, func(s string) (l slog.Level, err error) {
		if s, err = oneOf(s, []string{"debug", "info", "warn", "error"}); err == nil {
			err = l.UnmarshalText([]byte(s))
		}
		return l, err
	}, func(l slog.Level) string { return strings.ToLower(l.String()) }}
}

// list is written with commas between its items where it has to be one string.
type list struct {
	to    *[]string
	paths bool
}

func (l *list) Set(s string) error {
	items := strings.Split(s, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return l.setAll(items)
}

func (l *list) setAll(items []string) (err error) {
	*l.to = nil
	for _, item := range items {
		if l.paths {
			if item, err = expandHome(item); err != nil {
				return err
			}
		}
		if item != "" {
			*l.to = append(*l.to, item)
		}
	}
	return nil
}

func (l *list) String() string { return strings.Join(*l.to, ",") }

// command is a program and its arguments. The image has no shell to give a command line to.
type command struct{ to *[]string }

func (c *command) Set(s string) error {
	if strings.ContainsAny(s, "\"'`$|&;<>\\\n") {
		return errors.New(`the command runs without a shell, so quotes, variables and pipes mean nothing in it; name a script, or write a list in the file, such as [sh, -c, "..."]`)
	}
	return c.setAll(strings.Fields(s))
}

func (c *command) setAll(args []string) error {
	*c.to = args
	return nil
}

func (c *command) String() string { return strings.Join(*c.to, " ") }
