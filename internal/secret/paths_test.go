package secret

import (
	"os"
	"strings"
	"testing"
)

func TestEveryCredentialIsRecognisedAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/reference/checkpoints.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range credentials {
		if !strings.Contains(string(manual), "`"+c+"`") {
			t.Errorf("docs/reference/checkpoints.md does not list %s", c)
		}
		if strings.HasSuffix(c, "/") {
			c += "user/token"
		}
		if !IsCredential(c) || !IsCredential("home/agent/"+c) || IsCredential(".x/not"+c) {
			t.Errorf("%s is not matched as a whole name at any depth", c)
		}
	}
}
