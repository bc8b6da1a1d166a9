package checkpoint

import (
	"context"
	"strings"

	"agent-sidecar/checkpoint/internal/ignore"
)

// Ignores returns a test of whether the .gitignore files and .git/info/exclude of a generation ignore a file.
// It goes by the rules alone, so also for one that git tracks. Rules that cannot be read ignore nothing.
func (f *FileReader) Ignores(ctx context.Context, generation uint64) func(file string) bool {
	known := map[string]ignore.Rules{}
	rulesOf := func(dir string) ignore.Rules {
		if _, ok := known[dir]; !ok {
			_, exclude, _ := f.Read(ctx, generation, dir+".git/info/exclude", ignore.MaxFileSize)
			_, gitignore, _ := f.Read(ctx, generation, dir+".gitignore", ignore.MaxFileSize)
			known[dir] = append(ignore.ParseFile(string(exclude)), ignore.ParseFile(string(gitignore))...)
		}
		return known[dir]
	}
	return func(file string) bool {
		dirs := []string{""}
		for name := range strings.SplitSeq(file, "/") {
			path, ignored := dirs[len(dirs)-1]+name, false
			for _, dir := range dirs {
				if rules, isDir := rulesOf(dir), path != file; rules.Match(path[len(dir):], isDir) != nil {
					ignored = rules.Selects(path[len(dir):], isDir)
				}
			}
			if ignored {
				return true
			}
			dirs = append(dirs, path+"/")
		}
		return false
	}
}
