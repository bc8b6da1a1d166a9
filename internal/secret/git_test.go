package secret

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// listed returns the settings as git itself reads them.
func listed(t *testing.T, config string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	out, err := exec.CommandContext(t.Context(), "git", "config", "--list", "--file", file).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s\n%s", err, out, config)
	}
	return strings.Join(strings.Split(strings.TrimSpace(string(out)), "\n"), " | ")
}

const gitCore = "[core]\n\tbare = false ; a comment\n"

func TestGitCredentialsAreStrippedAndComeBackFromTheLocalFile(t *testing.T) {
	for config, want := range map[string]string{
		"[http \"https://h/\"]\n\textraheader = AUTHORIZATION: basic SECRET\n":                  "",
		"[HTTP] ExtraHeader = \"PRIVATE-TOKEN: \\\nSECRET\"\r\n\tsslVerify\r\n":                 "http.sslverify",
		"[http]\n\textraHeader =\n\textraHeader = Cookie: SECRET":                               "http.extraheader=",
		"[remote \"o\"]\n\turl = https://x-access-token:SECRET@h/r.git\n\tprune = true\n":       "remote.o.url=https://h/r.git | remote.o.prune=true",
		"[remote.o]\n\tpushurl = \"https://SECRET@h:8443/@scope/r\" # mine\n":                   "remote.o.pushurl=https://h:8443/@scope/r",
		"[remote \"o\"]\n\turl = https://me@corp:SEC\\\nRET@h/r\n":                              "remote.o.url=https://h/r",
		"[remote \"o\"]\n\turl = \"https://me:SECRET#;'@h/r\"\n":                                "remote.o.url=https://h/r",
		"[submodule \"s\"]\n\turl = ssh://git:SECRET@h/r\n":                                     "submodule.s.url=ssh://git@h/r",
		"[url \"https://oauth2:SECRET@h/\"]\n\tinsteadOf = git@h:\n\tinsteadOf = https://h/\n":  "",
		"[lfs \"https://u:SECRET@h/r/info/lfs\"]\n\taccess = basic\n":                           "",
		"[credential]\n\thelper =\n\thelper = \"!f() { echo password=SECRET; }; f\"\n":          "credential.helper=",
		"[credential \"https://h\"]\n\thelper = !GH_TOKEN='SECRET' gh auth git-credential\n":    "",
		"[credential]\n\thelper = \"!f() { printf 'password=%s' SECRET; }; f\"\n":               "",
		"[http]\n\tproxy = me:SECRET@proxy:3128\n":                                              "http.proxy=proxy:3128",
		"[sendemail]\n\tsmtpPass = SECRET\n\tsmtpUser = me\n[github]\n\toauth-token = SECRET\n": "sendemail.smtpuser=me",
		"[remote \"o\"]\n#\turl = https://u:SECRET@h/old\n\turl = git@h:r\n":                    "remote.o.url=git@h:r",
		"[http]\n\t; extraheader = Authorization: Bearer SECRET\n":                              "",
	} {
		t.Run(want, func(t *testing.T) {
			local := "\ufeff" + gitCore + config
			saved := GitConfig.Strip(local)
			if got := listed(t, saved); got != strings.TrimSuffix("core.bare=false | "+want, " | ") || strings.Contains(saved, "RET") || !strings.Contains(saved, gitCore) {
				t.Fatalf("%s\nis saved as\n%s\nwhich git reads as %s", local, saved, got)
			}
			if got := GitConfig.Merge(strings.ReplaceAll(local, "RET", "STALE"), local); got != local {
				t.Errorf("a file that differs only in its credentials became\n%s", got)
			}

			saved += "\n[user]\n\tname = Agent\n"
			merged := GitConfig.Merge(saved, local)
			if got := GitConfig.Strip(merged); got != saved && listed(t, got) != listed(t, saved) || !strings.Contains(merged, "RET") {
				t.Errorf("merged:\n%s\nand saved again:\n%s", merged, got)
			}
			for setting := range strings.SplitSeq(listed(t, local)+" | user.name=Agent", " | ") {
				if !strings.Contains(listed(t, merged), setting) {
					t.Errorf("no %s in\n%s", setting, merged)
				}
			}
		})
	}
}

func TestAGitConfigWithNoCredentialKeepsItsBytes(t *testing.T) {
	const config = `# by hand
[remote "o"]
  url=ssh://git@h/r
	url = git@h:r
	url = https://h/@scope/r
[empty]
[user]
	email = me@example.com
	signingkey = ABCD
[credential]
	helper = store --file=/run/creds
	helper = !gh auth git-credential
	helper = "!f() { test \"$1\" = get && echo username=me && echo \"password=$TOKEN\"; }; f"
[alias]
	up = !git push https://me:${TOKEN}@h/r
[http]
	sslCertPasswordProtected = true
not [valid` + "\xff"
	if got := GitConfig.Strip(config); got != config {
		t.Errorf("got\n%s", got)
	}
}

func TestMergingGitConfigs(t *testing.T) {
	remote := func(url string) string { return "[remote \"o\"]\n\turl = " + url + "\n" }
	for name, c := range map[string]struct{ saved, local, want string }{
		"a stale token goes, though the checkout has none": {
			remote("https://STALE@h/r") + "[http]\n\textraheader = A: STALE\n", gitCore, "remote.o.url=https://h/r",
		},
		"another path on the same host": {remote("https://h/old"), remote("https://u:NEW@h/new"), "remote.o.url=https://u:NEW@h/old"},
		"another host never gets it": {
			remote("https://h.example/r"), remote("https://u:NEW@h/r"), "remote.o.url=https://h.example/r | url.https://u:NEW@h/r.insteadof=https://h/r",
		},
		"a remote that is gone": {gitCore, remote("https://u:NEW@h/r"), "core.bare=false | url.https://u:NEW@h/r.insteadof=https://h/r"},
		"a file of the runner's": {
			"[includeIf \"gitdir:/w/.git\"]\n\tpath = /tmp/old\n[include]\n\tpath = ../team\n[core]\n\tsshCommand = ssh -i /tmp/old\n",
			"[includeIf \"gitdir:/w/.git\"]\n\tpath = /tmp/new\n[include]\n\tpath = mine\n[core]\n\tsshCommand = ssh -i /tmp/new\n",
			"include.path=../team | includeif.gitdir:/w/.git.path=/tmp/new | include.path=mine | core.sshcommand=ssh -i /tmp/new",
		},
		"a helper that the checkout lacks": {"[credential]\n\thelper = cache\n", gitCore, "credential.helper=cache"},
	} {
		if got := listed(t, GitConfig.Merge(c.saved, c.local)); got != c.want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
