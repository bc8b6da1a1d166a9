package secret

import (
	"regexp"
	"strings"
	"testing"
)

func TestAMessageLosesItsSecretsAndNothingElse(t *testing.T) {
	var s Set
	s.AddEnviron([]string{`DEPLOY_TOKEN=k7"Qw9/zP2xV`})
	// Each «x» is a secret.
	for _, message := range []string{
		`{ "role": "assistant", "content": [ {"type":"thinking","thinking":"caf\u00e9 <b>","signature":"EqQBCkYI8x-sk-9fK2mQ7vLp0Zr4Tw6Yb1Nc3"},
			{"type":"tool_use","id":"toolu_01A9fK2mQ7vLp0Zr4Tw6Yb1N","input":{"path":".env","content":"«A=b4Xq81mZr7\n»"}}, {"type":"text","text":"Written."} ] }`,
		`{"role":"user","content":[{"type":"tool_result","content":[{"type":"text","text":"got «k7\"Qw9/zP2xV» and «b4Xq81mZr7»"}]}]}`,
		`{"type":"function_call","arguments":"{\"cmd\":\"run --password «h8Jw2kLm5»\"}"}`,
		`{"parts":[{"functionResponse":{"response":{"password":"«tulip7garden»"}}}]}`,
		`{"type":"document","source":{"type":"text","data":"use Bearer «a81Kd92mXp0q»"}}`,
		`"SECRET_KEY = '«n3Vb7Qe1Ty5u»'"`,
	} {
		want := regexp.MustCompile(`«.*?»`).ReplaceAllString(message, Mask)
		if got := s.Message(strings.NewReplacer("«", "", "»", "").Replace(message)); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
