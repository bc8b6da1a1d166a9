package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// These keep a label within what Sentry takes as a tag, and a run's summary small.
const (
	maxLabels     = 32
	maxLabelValue = 200
)

var labelKey = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)

// Labels name what a run belongs to.
type Labels map[string]string

// Add sets a label. An empty value is kept, and stands for no label where there would be a default.
func (l *Labels) Add(key, value string) error {
	_, replaces := (*l)[key]
	switch {
	case !labelKey.MatchString(key):
		return fmt.Errorf("%.80q is not a label's key; use up to 64 letters, digits, dots, dashes and underscores", key)
	case utf8.RuneCountInString(value) > maxLabelValue || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("the value of %s must be one line of text, of up to %d characters", key, maxLabelValue)
	case len(*l) == maxLabels && !replaces:
		return fmt.Errorf("a run has at most %d labels", maxLabels)
	}
	if *l == nil {
		*l = Labels{}
	}
	(*l)[key] = value
	return nil
}

// Present returns the labels that have a value.
func (l Labels) Present() map[string]string {
	present := maps.Clone(l)
	maps.DeleteFunc(present, func(_, value string) bool { return value == "" })
	return present
}

// AllIn reports whether a run has these labels. An empty value asks that it lack one.
func (l Labels) AllIn(of map[string]string) bool {
	for key, value := range l {
		if of[key] != value {
			return false
		}
	}
	return true
}

// AddPairs adds labels that are written KEY=VALUE.
func (l *Labels) AddPairs(pairs []string) error {
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("%.80q is not a label; write KEY=VALUE, such as team=payments", pair)
		}
		if err := l.Add(strings.TrimSpace(key), strings.TrimSpace(value)); err != nil {
			return err
		}
	}
	return nil
}

// labelList adds to the labels so far, so that a flag does not drop those of a manifest's variable.
type labelList struct{ to *Labels }

func (l labelList) Set(s string) error {
	return l.setAll(slices.DeleteFunc(strings.Split(s, ","), func(pair string) bool { return strings.TrimSpace(pair) == "" }))
}

func (l labelList) setAll(pairs []string) error { return l.to.AddPairs(pairs) }

func (l labelList) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(*l.to)) {
		pairs = append(pairs, key+"="+(*l.to)[key])
	}
	return strings.Join(pairs, ",")
}

// labels reads a mapping from keys to values.
func (r *fileReader) labels(n *yaml.Node, key string, list labelList) {
	for i := 0; i+1 < len(n.Content) && len(r.errs) < maxErrors; i += 2 {
		name, value := n.Content[i], ""
		var err error
		if node := resolve(n.Content[i+1]); !isNull(node) {
			err = assign(text(&value), node)
		}
		if err == nil {
			err = list.to.Add(name.Value, value)
		}
		if err != nil {
			r.fail(name, key, err)
		}
	}
}
