package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileBytes = 1 << 20
	// maxListItems keeps aliases from multiplying a small file into a huge configuration.
	maxListItems = 256
	maxErrors    = 20
)

func (c *Config) readFile(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return &Error{Key: "config", Err: err}
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return &Error{Key: "config", Err: err}
	}
	return c.parseFile(name, data)
}

func (c *Config) parseFile(name string, data []byte) error {
	if len(data) > maxFileBytes {
		return &Error{Origin: name, Err: errors.New("the file is over the limit of 1MiB")}
	}
	r := fileReader{name: name, config: c}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for seen := false; ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return errors.Join(r.errs...)
		case err != nil:
			return syntaxError(name, data, err)
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case seen:
			r.fail(&document, "", errors.New("a second YAML document starts here; keep all settings in one"))
		default:
			seen = true
			r.mapping(document.Content[0], "", c.settings(), "routes", r.route)
		}
	}
}

// syntaxError gives the parser's message the FILE:LINE form of all the others.
func syntaxError(name string, data []byte, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(message, "line "); ok {
		line, reason, _ := strings.Cut(rest, ": ")
		name, message = name+":"+line, reason
	}
	switch {
	case bytes.Contains(data, []byte("```")):
		message += "; remove the ``` lines of a Markdown code block"
	case bytes.ContainsRune(data, '\u00a0'):
		message += "; the file has a no-break space, as pasted from a web page, which YAML does not take for a space"
	case strings.Contains(message, "cannot start any token"):
		message += "; indent with spaces, not tabs, and quote a value that starts with a symbol"
	case strings.Contains(message, "alphabetic or numeric character"), strings.Contains(message, "unknown anchor"):
		message += "; quote a pattern that starts with *"
	}
	return &Error{Origin: name, Err: errors.New("not valid YAML: " + message)}
}

// fileReader walks the YAML tree, noting the line of each key and every fault.
type fileReader struct {
	name   string
	config *Config
	errs   []error
}

func (r *fileReader) origin(n *yaml.Node) string { return r.name + ":" + strconv.Itoa(n.Line) }

func (r *fileReader) fail(n *yaml.Node, key string, err error) {
	if len(r.errs) < maxErrors {
		r.errs = append(r.errs, &Error{Origin: r.origin(n), Key: key, Err: err})
	}
}

// mapping applies n to settings. The items under listKey, if there is one, go to item.
func (r *fileReader) mapping(n *yaml.Node, prefix string, settings []setting, listKey string, item func(*yaml.Node, string)) {
	if n.Kind != yaml.MappingNode {
		r.fail(n, strings.TrimSuffix(prefix, "."), errors.New(`want "key: value" lines, with a space after each colon`))
		return
	}
	lines := map[string]int{}
	for i := 0; i+1 < len(n.Content) && len(r.errs) < maxErrors; i += 2 {
		name, node := n.Content[i], resolve(n.Content[i+1])
		key := prefix + name.Value
		s, isSetting := find(settings, name.Value)
		isList := item != nil && name.Value == listKey
		switch first, repeated := lines[key]; {
		case !isSetting && !isList:
			r.fail(name, strings.TrimSuffix(prefix, "."), unknownKey(name.Value, append(keys(settings), listKey)))
			continue
		case repeated:
			r.fail(name, key, fmt.Errorf("already set on line %d", first))
			continue
		}
		lines[key] = name.Line
		if isNull(node) {
			continue
		}
		r.config.origins[key] = r.origin(name)
		if isList {
			r.items(node, key, item)
		} else if list, ok := s.value.(priceList); ok {
			r.prices(node, key, list)
		} else if list, ok := s.value.(labelList); ok && node.Kind == yaml.MappingNode {
			r.labels(node, key, list)
		} else if err := assign(s.value, node); err != nil {
			r.fail(name, key, err)
		}
	}
}

func (r *fileReader) items(n *yaml.Node, key string, item func(*yaml.Node, string)) {
	switch {
	case n.Kind != yaml.SequenceNode:
		r.fail(n, key, errors.New(`want a list, each item starting with "- "`))
	case len(n.Content) > maxListItems:
		r.fail(n, key, fmt.Errorf("%d items are over the limit of %d", len(n.Content), maxListItems))
	default:
		for i, child := range n.Content {
			itemKey := key + "." + strconv.Itoa(i)
			r.config.origins[itemKey] = r.origin(child)
			item(resolve(child), itemKey+".")
		}
	}
}

func (r *fileReader) route(n *yaml.Node, prefix string) {
	var route Route
	r.mapping(n, prefix, route.settings(), "fallbacks", func(n *yaml.Node, prefix string) {
		var fallback Upstream
		if n.Kind == yaml.ScalarNode {
			fallback.URL = n.Value
		} else {
			r.mapping(n, prefix, fallback.fallbackSettings(), "", nil)
		}
		route.Fallbacks = append(route.Fallbacks, fallback)
	})
	r.config.Routes = append(r.config.Routes, route)
}

func assign(v value, n *yaml.Node) error {
	many, isList := v.(listValue)
	switch {
	case isLocalTag(n):
		return errLocalTag
	case n.Kind == yaml.ScalarNode:
		return v.Set(n.Value)
	case !isList:
		return errors.New("want a single value")
	case n.Kind != yaml.SequenceNode:
		return errors.New("want a list")
	}
	items := make([]string, len(n.Content))
	for i, child := range n.Content {
		switch child = resolve(child); {
		case isLocalTag(child):
			return errLocalTag
		case child.Kind != yaml.ScalarNode:
			return fmt.Errorf("the item on line %d is not plain text; quote it", child.Line)
		}
		items[i] = child.Value
	}
	return many.setAll(items)
}

// YAML takes an unquoted !pattern for a tag on an empty value.
var errLocalTag = errors.New("a value that starts with ! must be quoted")

func isLocalTag(n *yaml.Node) bool { return !strings.HasPrefix(n.ShortTag(), "!!") }

func unknownKey(typed string, known []string) error {
	if key := likelyKey(typed, known); key != "" {
		return fmt.Errorf("unknown key %.60q; did you mean %q?", typed, key)
	}
	if typed == "key" || typed == "api_key" {
		return fmt.Errorf("unknown key %q; an API key stays out of this file, so give a route key_env or key_file", typed)
	}
	return fmt.Errorf("unknown key %.60q; docs/reference/configuration.md lists them all", typed)
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
