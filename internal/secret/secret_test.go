package secret

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// split returns a text without its «marks», and with a mask for each.
func split(marked string) (plain, masked string) {
	for i, part := range strings.FieldsFunc(" "+marked, func(r rune) bool { return r == '«' || r == '»' }) {
		if plain += part; i%2 == 1 {
			part = Mask
		}
		masked += part
	}
	return plain[1:], masked[1:]
}

func wantMasked(t *testing.T, mask func(string) string, texts ...string) {
	t.Helper()
	for _, marked := range texts {
		plain, want := split(marked)
		if got := mask(plain); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		} else if again := mask(got); again != got {
			t.Errorf("masked twice, %s became %s", got, again)
		}
	}
}

// Tokens are put together here so that no scanner takes this file for a leak.
const (
	noise  = "q7Zk2Lm9Xw4Rb8Tn1Vc5Hd3Jf6Gs0PyAeUiO"
	github = "ghp" + "_" + noise
	pem    = "-----BEGIN RSA PRIVATE" + " KEY-----\n"
)

func TestTextLosesOnlyItsSecrets(t *testing.T) {
	wantMasked(t, func(text string) string { return new(Set).Text(text) },
		"gh auth login --with-token <<< «"+github+"»",
		"f(«"+github+"», «AKIA"+"QWERTYUIOPASDFGH»)",
		"«sk-"+"ant-oat01-"+noise+"» «xoxb"+"-1234567890-1234567890-abcdef» «hf"+"_abcdefghijklmnopqrstuvwxyzabcdefgh»",
		"«eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9"+".eyJzdWIiOiIxMjM0NTY3ODkwIn0."+noise+"»&x=1",
		`datadog = "«`+strings.ToLower(noise)+`abcd»"`,
		pem+"«"+noise+"\n"+noise+"\n»-----END RSA PRIVATE KEY-----",
		pem+"«"+noise+"\nq7Z»",
		"API_TOKEN=«swordfish» PGPASSWORD='«two words»' ./deploy.sh staging",
		"+DB_PASSWORD=«a&b;c»\r\n+PORT=8080",
		`agent --api-key «swordfish» --password="«a\"b c»" --model big --key-file k.pem --max-tokens 100000 --key name`,
		`SECRET_KEY = '«django-insecure-#x»'`,
		`secret_key: str = "«swordfish»"`,
		`os.environ["API_KEY"] = "«swordfish»"; os.getenv("API_KEY", "«`+noise+`»")`,
		`{"clientSecret": "«swordfish»", "key": "title", "token": "«`+noise+`»"}`,
		`"{\"password\":\"«sword\\\"fish»\"}"`,
		"password: «hunter2»\naws_secret_access_key = «"+noise+"/+ab»",
		"aws configure set aws_secret_access_key «"+noise+"»",
		`curl -H "Authorization: Bearer «abc.def-1»" -H 'X-Api-Key: «`+noise+`»' -u me:«swordfish» "https://h/?access_token=«swordfish»&page=2"`,
		"extraheader = AUTHORIZATION: basic «eC1hY2Nlc3M6dG9rZW4=»",
		"git clone https://me:«p@ss»@host/repo https://«"+noise+"»@host/x; mysql -u root -p«swordfish» db; docker login -u me -p «swordfish»",

		"source .env && ./deploy.sh staging",
		`export API_KEY=$OTHER TOKEN="${TOKEN}" SECRET=$(cat f) KEY_FILE=/run/key GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/sa.json`,
		`connect(password=password, token=self.token); password = getpass("Password: "); api_key: str`,
		"Token: cfg.Token,\nif token == other_token {\nkey := \"user.profile.title\"\nsecret = load_secret\nif s.NegotiatedProtocolIsMutual {",
		`grep "API_KEY=" .env && echo "done"`,
		"git checkout 3f9a8c7d5e1b2a4c6d8e0f1a3b5c7d9e2f4a6b8c && docker run -u 1000:1000 -p 80:80 http://localhost:8080/@scope/x",
		"pytest task-with-a-rather-long-name-2024 --no-password file.txt; mkdir -p dir",
	)
}

func TestEveryFormatCompiles(t *testing.T) {
	count := 0
	for _, all := range formats() {
		for _, f := range all {
			if count++; f.group < 1 || f.keyword != strings.ToLower(f.keyword) || f.expression() == nil {
				t.Errorf("%+v", f)
			}
		}
	}
	if count < 200 {
		t.Errorf("only %d keywords were read", count)
	}
}

func TestValuesAreFoundHoweverTheyAreWritten(t *testing.T) {
	const awkward = `it's "a" $tr\ange/pass&é😀`
	var s, later Set
	s.AddEnviron([]string{"A_TOKEN=" + noise, "DB_PASS=" + awkward, "PGPASSWORD=sesame", "HELD=held-by-a-route", "DATABASE_URL=postgres://u:in-a-url-1@h/db",
		"HOME=/home/somebody", "SSH_AUTH_SOCK=agent.socket", "MAX_TOKENS=100000", "PWD=/work/space"}, "HELD")
	marks := s.NewMarks()
	later.AddMarks(append(marks, "", "junk", "-3:0000"))
	once, _ := json.Marshal(awkward)
	twice, _ := json.Marshal(string(once))
	for _, s := range []*Set{&s, &later} {
		wantMasked(t, s.Text,
			"x«"+noise+"»x, «sesame», «held-by-a-route», «in-a-url-1», «"+awkward+"»",
			`"«`+string(once[1:len(once)-1])+`»"`, `"\"«`+string(twice[3:len(twice)-3])+`»\""`,
			`'«`+strings.ReplaceAll(awkward, `'`, `'\''`)+`»'`,
			`«it's \"a\" \$tr\\ange\/pass\u0026\u00e9\ud83d\ude00»`,
			"/«"+url.PathEscape(awkward)+"»/",
			"sesames /home/somebody agent.socket 100000 /work/space")
		for _, user := range []string{"", "a:", "abc:"} {
			if encoded := base64.StdEncoding.EncodeToString([]byte(user + noise)); len(s.Text(encoded)) > 20 {
				t.Errorf("base64 after %q: %s", user, s.Text(encoded))
			}
		}
	}
	wantMasked(t, s.Text, "«"+noise[:20]+"»... ...«"+noise[7:19]+"»")
	if len(s.NewMarks())+len(later.NewMarks()) != 0 {
		t.Error("marks are given out twice")
	}
}

// Stored journals hold these.
func TestMarksNeverChange(t *testing.T) {
	if got, want := []Mark{markOf("sesame"), markOf(noise)}, []Mark{"6:2c4fd", "36:1f4ce1b77c"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSecretFilesOfEverySyntax(t *testing.T) {
	for content, marked := range map[string]string{
		"\ufeffA_KEY_1=first-Value-9x8y7z6w\r\nexport B = \"sec\\\"ond!\" # why\r\n#OLD_TOKEN='retired'\r\nC=third!one # note\r\nTARGET=staging\r\nENV=production\r\nURL=https://example.com/api\r\n": "" +
			`«first-Value-9x8y7z6w» «sec"ond!» «retired» «third!one» staging production https://example.com/api why note`,
		"DATABASE_URL=postgres://app:swordfish9@db/app\nPHRASE=correct horse battery":       "«swordfish9» postgres «correct horse battery»",
		"machine example.com login somebody password swordfish":                             "«swordfish» example.com somebody",
		"db.example.com:5432:app:somebody:sword:fish":                                       "«sword:fish» somebody",
		"[default]\naws_secret_access_key = /" + noise + "/ab\nregion = us-east-1":          "«/" + noise + "/ab» us-east-1 [default]",
		"//registry.example.com/:_authToken=swordfish":                                      "«swordfish»",
		"users:\n- user:\n    password: swordfish\n    client-certificate-data:\n":          "«swordfish» client-certificate-data:",
		`{"a":[{"password":"sword\"fish"}],"type":"service_account"}`:                       `«sword"fish» service_account`,
		`{"terraform_version":"1","id":"vpc-0a1b2c3d4e5f","db":{"password":"swordfish"}}`:   "«swordfish» vpc-0a1b2c3d4e5f",
		pem + noise + "==\n-----END-----\n-----BEGIN CERTIFICATE-----\nMIIpublic0123456789": "«" + noise + "==» MIIpublic0123456789",
		"APP_NAME=customer-billing-service\nAWS_REGION=ap-southeast-2\nBIND=127.0.0.1\nSMTP=topsecretvalue\nDB=blue-fish\nPIN=12345678": "" +
			"customer-billing-service ap-southeast-2 127.0.0.1 «topsecretvalue» «blue-fish» «12345678»",
		"// mine\r{\"token\": \"sword!fish\",\r  \"a b\": [\"open!sesame\"],\r}": "«sword!fish» «open!sesame»",
		"just-one-long-word\n": "«just-one-long-word»",
	} {
		var s Set
		s.AddFile(content)
		wantMasked(t, s.Values, marked)
	}
}

func TestArguments(t *testing.T) {
	wantMasked(t, func(arguments string) string { return new(Set).Arguments(arguments) },
		`{"content":"«A=b\nC=d»","file_path":"/w/prod.env"}`,
		`{"filePath":"/root/.aws/credentials","edits":[{"old":"«a»","new":"«b»"}]}`,
		`{"path":"deploy/secrets/db","content":"«abc»"}`,
		`{"content":"«A=b, and too long for the relay»`,
		`{"command":"create","path":".ssh/deploy","file_text":"«abc»"}`,
		`{"command":"cat > .netrc <<'EOF'\n«machine h password x»\nEOF\n./deploy.sh staging"}`,
		`{"command":["bash","-lc","echo «\"A=b\"» >> \"$HOME/.env\" && echo done > log; printf «'%s' x» | tee -a .env"]}`,
		`{"command":"sed -i 's/x/y/' .env; python -c \"open('.env','w').write('A=«sword!fish»\\nB=staging')\""}`,
		"*** Begin Patch\n*** Add File: .env\n«+A=b»\n*** Update File: a.go\n+x := 1\n*** End Patch",
		`{"input":"*** Begin Patch\n*** Update File: k.pem\n«@@\n+abc»\n*** End Patch"}`,
		`{"argv":["login","--password","«sword fish»"],"headers":{"Authorization":"«Token x»"},"key":"Enter"}`,
		`{"description":"use «sword!fish»","command":"export MY_SECRET='«sword!fish»'"}`,

		`{"file_path":".env","limit":10}`,
		`{"pattern":"API_KEY","path":".env"}`,
		`{"command":"source .env && cp .env env.bak && ./deploy.sh staging > log"}`,
		`{"file_path":".env.example","content":"API_KEY=\nPORT=80"}`,
		`{"file_path":"a.js","content":"const f = x => secrets.get(process.env.KEY)"}`,
	)
	wantMasked(t, func(arguments string) string { return new(Set).CutArguments(arguments) },
		`{"content":"«A=b\nC=»`,
		`{"file_path":"a.py","content":"x = 1\nlogin( «ghp_q7Z»`,
		`{"command":"make && echo «'A=b\nC=d»`,
	)

	var s Set
	s.Arguments(`{"path":".env","content":"A=sword!fish\n"}`)
	s.Arguments("*** Add File: .netrc\n+machine h password open!sesame")
	wantMasked(t, s.Arguments, `{"command":"login «sword!fish» «open!sesame»"}`)
}

func TestCommand(t *testing.T) {
	var plain, want []string
	for _, word := range []string{"agent", "-p", "log in with «sword fish»", "--api-key", "«sword fish»", "--token=«" + noise + "»", "--max-tokens", "100000", `{"apiKey":"«sesame»"}`} {
		p, m := split(word)
		plain, want = append(plain, p), append(want, m)
	}
	if got := new(Set).Command(plain); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestWatcherFollowsTheWorkspace(t *testing.T) {
	w := Watcher{Workspace: t.TempDir(), MarksFile: filepath.Join(t.TempDir(), "marks")}
	// Old times make it trust what it has read.
	then := time.Now().Add(-time.Hour)
	write := func(name, content string) {
		file := filepath.Join(w.Workspace, name)
		then = then.Add(time.Second)
		if os.MkdirAll(filepath.Dir(file), 0o700) != nil || os.WriteFile(file, []byte(content), 0o600) != nil || os.Chtimes(file, then, then) != nil || os.Chtimes(filepath.Dir(file), then, then) != nil {
			t.Fatal("cannot write", file)
		}
		w.Look()
		w.Wait(t.Context())
	}
	if syscall.Mkfifo(filepath.Join(w.Workspace, "pipe.env"), 0o600) != nil || WriteMarks(w.MarksFile, []string{"A_TOKEN=wrapped!"}, nil) != nil {
		t.Fatal("cannot set up")
	}
	write("a/b/prod.env", "A=first!one")
	write("a/b/prod.env", "A=other!one")
	write("a/b/.env", "A=third!one")
	write("node_modules/x/.env", "A=not!ours")
	write("notes.txt", "A=no!secret")
	var later Set
	later.AddMarks(w.NewMarks())
	wantMasked(t, later.Text, "«first!one» «other!one» «third!one» «wrapped!» not!ours no!secret")
}

func TestWatcherSweepsWhatALookHasNoTimeFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Watcher{Workspace: t.TempDir()}
		for n := range maxDirs {
			if err := os.Mkdir(filepath.Join(w.Workspace, fmt.Sprintf("%05d", n)), 0o700); err != nil {
				t.Fatal(err)
			}
		}
		if err := os.WriteFile(filepath.Join(w.Workspace, fmt.Sprintf("%05d/.env", maxDirs-1)), []byte("A=far!away"), 0o600); err != nil {
			t.Fatal(err)
		}
		w.Look()
		synctest.Wait()
		if wantMasked(t, w.Text, "«far!away»"); len(w.dirs) != maxDirs {
			t.Errorf("a look listed %d directories", len(w.dirs))
		}
	})
}

func TestStripURLs(t *testing.T) {
	if got := StripURLs(`Put "https://u:p@w@host/a@b?sig=1": is it up?`); got != `Put "https://host/a@b": is it up?` {
		t.Error(got)
	}
}

// BenchmarkArguments masks a MiB of texts that could each take quadratic time.
func BenchmarkArguments(b *testing.B) {
	blob := make([]byte, 3<<18)
	_, _ = rand.NewChaCha8([32]byte{}).Read(blob)
	encoded := base64.StdEncoding.EncodeToString(blob)
	for name, text := range map[string]string{
		"code":     strings.Repeat("\tif err := client.Send(ctx, token); err != nil {\n", 1<<20/50),
		"minified": strings.Repeat(`a.key=b,{token:c}>d;`, 1<<20/20),
		"base64":   encoded,
		"value":    "A_TOKEN=" + encoded,
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				new(Set).Arguments(text)
			}
		})
	}
}

func FuzzArguments(f *testing.F) {
	f.Add(`{"command":"echo 'A_TOKEN=\u00e9%41\\' > .env <<E\nx","path":"`, "A=\"b\\")
	f.Add("*** Add File: .env\n+"+pem+noise+" curl -u a:b --password '", "a:b:c:d:e")
	f.Fuzz(func(t *testing.T, arguments, file string) {
		var s Set
		s.AddFile(file)
		s.Command([]string{file, arguments})
		s.CutArguments(arguments)
		if masked := new(Set).Arguments(arguments); strings.HasPrefix(arguments, "{") && json.Valid([]byte(arguments)) && !json.Valid([]byte(masked)) {
			t.Errorf("%s is no longer JSON", masked)
		}
	})
}
