package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestRunsHelpIsForALaptop(t *testing.T) {
	help := func(flag string) string {
		var out strings.Builder
		root := rootCommand()
		root.SetOut(&out)
		if root.SetArgs([]string{"run", flag}); root.Execute() != nil {
			t.Fatalf("run %s failed", flag)
		}
		return out.String()
	}
	short, all := help("--help"), help("--help-all")
	shown := regexp.MustCompile(`(?m)^  (--[a-z-]+)`).FindAllStringSubmatch(short, -1)
	if word := regexp.MustCompile(`\b(pod|generation)s?\b`).FindString(short); word != "" || len(shown) != 12 {
		t.Errorf("it has %d flags, and speaks of %q:\n%s", len(shown), word, short)
	}
	for _, flag := range append(shown, []string{"", "--stall-timeout"}) {
		if !strings.Contains(all, "  "+flag[1]+" ") {
			t.Errorf("--help-all lacks %s", flag[1])
		}
	}
}
