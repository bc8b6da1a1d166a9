package agents

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/jsonc"
	"github.com/tidwall/sjson"
)

// settings is a JSON document, whatever format it was read from. The zero value is an empty one.
type settings string

// parseSettings allows what the agents do: comments, trailing commas and a byte order mark.
func parseSettings(text string) (_ settings, ok bool) {
	text = string(jsonc.ToJSON([]byte(strings.TrimPrefix(text, "\ufeff"))))
	if !gjson.Valid(text) || !gjson.Parse(text).IsObject() {
		return "", false
	}
	return settings(text), true
}

// A format takes a file that cannot be used for an empty one. The agent will say what is wrong with it.
type format func(text string) settings

func fromJSON(text string) settings {
	valid, _ := parseSettings(text)
	// Of two members with one name the agents take the last, where gjson would take the first.
	var tree map[string]any
	_ = json.Unmarshal([]byte(valid), &tree)
	return fromTree(tree)
}

func fromTree(tree map[string]any) settings {
	if len(tree) == 0 {
		return ""
	}
	text, _ := json.Marshal(tree)
	return settings(text)
}

// assignment follows npm's dotenv, which expands nothing, and skips what it cannot read.
var assignment = regexp.MustCompile(`(?m)(?:^|\r)[\s\x{feff}]*(?:export\s+)?([\w.-]+)(?:\s*=|:\s)[ \t]*` +
	"(?:'([^']*)'|\"([^\"]*)\"|`([^`]*)`|([^#\\r\\n]*))")

// fromDotenv puts the variables under "env", where settings files have theirs.
func fromDotenv(text string) (s settings) {
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		s = s.set("env."+gjson.Escape(match[1]), strings.TrimSpace(cmp.Or(match[2:]...)))
	}
	return s
}

// readText leaves a pipe alone: what it holds is for the agent, and can be read only once.
func readText(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := os.ReadFile(path)
	return strings.TrimPrefix(string(text), "\ufeff")
}

func readSettings(path string) settings { return fromJSON(readText(path)) }

func (s settings) get(path string) gjson.Result { return gjson.Get(string(s), path) }

func (s settings) set(path, value string) settings { return s.setRaw(path, quote(value)) }

func (s settings) setRaw(path, json string) settings {
	edited, _ := sjson.SetRaw(cmp.Or(string(s), "{}"), path, json) // it fails only on an empty path
	return settings(edited)
}

func quote(s string) string { return string(gjson.AppendJSONString(nil, s)) }

// layer is one source of an agent's settings.
type layer struct {
	settings
	file string
	// workspace is set for a file that came with the project, and so is not the user's word.
	workspace bool
	// shadowedBy is a file that the agent may load in place of this one.
	shadowedBy string
}

// layers have the strongest first.
type layers []layer

func userFiles(read format, paths ...string) (all layers) {
	for _, path := range paths {
		all = append(all, layer{settings: read(readText(path)), file: path})
	}
	return all
}

// workspaceFiles reads these names in each directory. It leaves out the user's own files, which a walk upward can meet.
func workspaceFiles(read format, own layers, dirs []string, names ...string) (all layers) {
	for _, dir := range dirs {
		for _, name := range names {
			if path := filepath.Join(dir, name); exists(path) && !own.include(path) {
				all = append(all, layer{settings: read(readText(path)), file: path, workspace: true})
			}
		}
	}
	return all
}

func (all layers) include(path string) bool {
	info, err := os.Stat(path)
	return err == nil && slices.ContainsFunc(all, func(l layer) bool {
		other, err := os.Stat(l.file)
		return err == nil && os.SameFile(info, other)
	})
}

func (all layers) get(path string) gjson.Result {
	for _, l := range all {
		if value := l.get(path); value.Exists() {
			return value
		}
	}
	return gjson.Result{}
}

// names returns those of the members that any layer has under a path, sorted.
func (all layers) names(path string) (names []string) {
	for _, l := range all {
		for name := range l.get(path).Map() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// upward returns a directory and those above it, the nearest first.
func upward(dir string) []string {
	dirs := []string{dir}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, filepath.Dir(dir))
	}
	return dirs
}

// projectDirs returns a directory and those above it in its repository, and then the main
// checkout, if that is a linked worktree. Outside a repository it returns the directory alone.
func projectDirs(dir string) []string {
	dirs := upward(dir)
	root := slices.IndexFunc(dirs, func(dir string) bool { return exists(filepath.Join(dir, ".git")) })
	dirs = dirs[:max(root, 0)+1]
	link := strings.TrimPrefix(readText(filepath.Join(dirs[len(dirs)-1], ".git")), "gitdir: ")
	if main, _, linked := strings.Cut(link, "/.git/worktrees/"); linked {
		return append(dirs, main)
	}
	return dirs
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
