package proxy_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"agent-sidecar/internal/testkit/fakeagent"
	"agent-sidecar/internal/testkit/fakeaws"
	fm "agent-sidecar/internal/testkit/fakemodel"
	"agent-sidecar/proxy"
)

// withAWS is story with no AWS settings but these, which rules out running in parallel.
func withAWS(t *testing.T, name string, environ []string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		for _, entry := range os.Environ() {
			if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
				t.Setenv(name, "")
			}
		}
		nowhere := filepath.Join(t.TempDir(), "none")
		for _, entry := range append([]string{"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + nowhere, "AWS_SHARED_CREDENTIALS_FILE=" + nowhere}, environ...) {
			name, value, _ := strings.Cut(entry, "=")
			t.Setenv(name, value)
		}
		synctest.Test(t, test)
	})
}

func signing(o *proxy.Options) {
	o.Routes[0].Upstream.AWSSign, o.Routes[0].Upstream.AWSRegion = true, fakeaws.Dummy().Region
}

func resigning(o *proxy.Options) { o.Routes[0].AWSResign = new(proxy.AWSCredentials) }

// signedFor returns the headers of a request that the agent signed for the sidecar's address.
func signedFor(region, service string) []string {
	return []string{
		"Authorization", "AWS4-HMAC-SHA256 Credential=AGENTKEY/20000101/" + region + "/" + service + "/aws4_request, SignedHeaders=host, Signature=00",
		"X-Amz-Date", "20000101T000000Z", "X-Amz-Security-Token", "agents-session", "X-Amz-Content-Sha256", "00",
	}
}

// signedBy returns the headers with which an account's client sends a request to the rig.
func signedBy(t *testing.T, a fakeaws.Account, method, path, body string) []string {
	req, _ := http.NewRequest(method, "http://sidecar"+path, nil)
	keys := aws.Credentials{AccessKeyID: a.KeyID, SecretAccessKey: a.Secret, SessionToken: a.SessionToken}
	if err := v4.NewSigner().SignHTTP(t.Context(), keys, req, fmt.Sprintf("%x", sha256.Sum256([]byte(body))), a.Service, a.Region, time.Now()); err != nil {
		t.Fatal(err)
	}
	var header []string
	for name := range req.Header {
		header = append(header, name, req.Header.Get(name))
	}
	return header
}

func TestARequestIsSignedAgainOnlyAsTheSameIdentity(t *testing.T) {
	own, p := fakeaws.Dummy(), fakeagent.Converse()
	with := func(edit func(*fakeaws.Account)) fakeaws.Account {
		a := own
		edit(&a)
		return a
	}
	for name, agent := range map[string]fakeaws.Account{
		"another key":                  with(func(a *fakeaws.Account) { a.KeyID, a.Secret = "LESSER", "lesser-secret" }),
		"the key's id, and no secret":  with(func(a *fakeaws.Account) { a.Secret = "guessed" }),
		"another session with the key": with(func(a *fakeaws.Account) { a.SessionToken = "narrower" }),
	} {
		withAWS(t, name, own.Environ(), func(t *testing.T) {
			model := fm.Script(fm.Say(sentence))
			got := newRig(t, model, resigning).do(http.MethodPost, p.Path, "{}", signedBy(t, agent, http.MethodPost, p.Path, "{}")...)
			equal(t, "status", got.status, http.StatusForbidden)
			contains(t, "the error", got.body, "cannot be signed again as the same identity")
			equal(t, "sends", len(model.Requests()), 0)
		})
	}
	withAWS(t, "either side may renew its keys first", own.Environ(), func(t *testing.T) {
		r, renewed := newRig(t, fm.Script(fm.Say(sentence)), resigning), with(func(a *fakeaws.Account) { a.Secret = "renewed" })
		for _, agent := range []fakeaws.Account{own, renewed, own} {
			equal(t, "status", r.do(http.MethodPost, p.Path, "{}", signedBy(t, agent, http.MethodPost, p.Path, "{}")...).status, http.StatusOK)
			t.Setenv("AWS_SECRET_ACCESS_KEY", renewed.Secret)
		}
	})
}

func TestEveryAttemptIsSignedAfresh(t *testing.T) {
	messages, arn := fakeagent.Anthropic(), fakeagent.Converse()
	messages.Path = "/anthropic/v1/messages?beta=true"
	arn.Path = "/model/arn:aws:bedrock:eu-west-1:1:application-inference-profile%2Fa1/converse-stream"
	mantle := fakeaws.Dummy()
	mantle.Service = "bedrock-mantle"
	for name, c := range map[string]struct {
		fakeagent.Protocol
		account fakeaws.Account
		route   func(*proxy.Options)
		header  []string
	}{
		"an agent with no credentials":  {fakeagent.Invoke(), fakeaws.Dummy(), signing, nil},
		"an agent with dummy ones":      {arn, fakeaws.Dummy(), signing, signedFor("us-east-1", "bedrock")},
		"an agent with a dummy API key": {messages, fakeaws.Dummy(), signing, []string{"X-Api-Key", "dummy"}},
		"signed again":                  {fakeagent.Converse(), fakeaws.Dummy(), resigning, nil},
		"signed again for Mantle":       {messages, mantle, resigning, nil},
	} {
		withAWS(t, name, c.account.Environ(), func(t *testing.T) {
			// The first signature has expired by the time of the second send, and the third has another body.
			model := fm.Script(fm.Refuse(503).After(6*time.Minute), fm.Say(start).Then(fm.Reset), fm.Say(sentence).Resuming())
			if strings.HasPrefix(name, "signed again") {
				c.header = signedBy(t, c.account, http.MethodPost, c.Path, c.Request("Why is the invoice wrong?"))
			}
			got := newRig(t, c.account.Guard(model), c.route).ask(c.Protocol, c.header...)
			whole(t, got, sentence)
			equal(t, "decisions", got.decided(), "overloaded:retry, reset:resume")
		})
	}
}

func TestOnlyWhatAModelsClientNeedsIsSigned(t *testing.T) {
	for request, signed := range map[string]bool{
		"POST /model/m/count-tokens": true, "POST /model/amazon.titan-embed-text-v2:0/invoke": true, "POST /guardrail/g/version/1/apply": true,
		"GET /inference-profiles?type=SYSTEM_DEFINED": true, "POST /openai/v1/chat/completions": true, "GET /v1/models": true,

		"POST /inference-profiles": false, "DELETE /inference-profiles/p": false, "POST /async-invoke": false, "PUT /logging/modelinvocations": false,
		"POST /model-invocation-job": false, "POST /": false, "POST /agents/a/responses": false, "POST /guardrails": false,
		"POST /model/m;x/invoke": false, "POST /model/m/invoke?Action=Other": false, "POST /model/m/invoke?_method=DELETE": false,
	} {
		withAWS(t, request, fakeaws.Dummy().Environ(), func(t *testing.T) {
			for _, route := range []func(*proxy.Options){signing, resigning} {
				var authorization string
				guarded := fakeaws.Dummy().Guard(fm.Script(fm.Say(sentence)))
				r := newRig(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					authorization = req.Header.Get("Authorization")
					guarded.ServeHTTP(w, req)
				}), route)
				method, path, _ := strings.Cut(request, " ")
				own := signedBy(t, fakeaws.Dummy(), method, path, "{}")
				got := r.do(method, path, "{}", own...)
				equal(t, "let in", got.status == http.StatusOK, signed)
				equal(t, "has the sidecar's signature", !slices.Contains(own, authorization), signed)
			}
		})
	}
}

func TestSigning(t *testing.T) {
	account, p, asSigned := fakeaws.Dummy(), fakeagent.Converse(), signedFor("eu-west-1", "bedrock")
	account.APIKey = "a-bedrock-key"
	guarded := func() http.Handler { return account.Guard(fm.Script(fm.Say(sentence))) }

	withAWS(t, "a route that has not asked lends nothing, and the record names the remedy", account.Environ(), func(t *testing.T) {
		got := newRig(t, guarded()).ask(p, asSigned...)
		equal(t, "status", got.status, http.StatusForbidden)
		contains(t, "the failure", got.result.Failure.Message, "aws_sign: true")
	})
	withAWS(t, "only what came signed for Bedrock is signed again", account.Environ(), func(t *testing.T) {
		r := newRig(t, guarded(), resigning)
		equal(t, "unsigned", r.ask(p).status, http.StatusForbidden)
		equal(t, "for S3", r.ask(p, signedFor("eu-west-1", "s3")...).status, http.StatusForbidden)
		equal(t, "another operation", r.ask(p, append(asSigned, "X-Amz-Target", "Other")...).status, http.StatusForbidden)
		whole(t, r.ask(p, "Authorization", "Bearer "+account.APIKey), sentence)
	})
	withAWS(t, "a route's API key replaces all of a signature", nil, func(t *testing.T) {
		model := fm.Script(fm.Say(sentence))
		whole(t, newRig(t, account.Guard(model), resigning, func(o *proxy.Options) { o.Routes[0].Upstream.Key = account.APIKey }).ask(p, asSigned...), sentence)
		equal(t, "the agent's token", model.Requests()[0].Header.Get("X-Amz-Security-Token"), "")
	})
	withAWS(t, "a large body that is only passed through is signed whole", account.Environ(), func(t *testing.T) {
		got := newRig(t, guarded(), signing).do(http.MethodPost, "/model/amazon.nova-pro-v1:0/invoke", `{"video":"`+strings.Repeat("a", 9<<20)+`"}`)
		equal(t, "status", got.status, http.StatusOK)
	})
	withAWS(t, "a fallback on another host is signed for only if it asks", account.Environ(), func(t *testing.T) {
		for _, route := range []func(*proxy.Options){signing, resigning} {
			west := account
			west.Region = "us-west-2"
			other := fm.Script(fm.Refuse(503))
			r := newRig(t, account.Guard(fm.Script(fm.Refuse(503))), route, func(o *proxy.Options) {
				o.Routes[0].Fallbacks = []proxy.Upstream{{URL: "http://other"}, {URL: "http://bedrock-runtime.us-west-2.amazonaws.com", AWSSign: true}}
			})
			r.serve("other", other)
			r.serve("bedrock-runtime.us-west-2.amazonaws.com", west.Guard(fm.Script(fm.Say(sentence))))
			whole(t, r.ask(p, signedBy(t, account, http.MethodPost, p.Path, p.Request("Why is the invoice wrong?"))...), sentence)
			header := other.Requests()[0].Header
			equal(t, "credentials", header.Get("Authorization")+header.Get("X-Amz-Security-Token"), "")
		}
	})
	withAWS(t, "with no credentials nothing is sent", nil, func(t *testing.T) {
		model := fm.Script(fm.Say(sentence))
		contains(t, "the error", newRig(t, model, signing).ask(p).body, "no AWS credentials to sign with")
		equal(t, "sends", len(model.Requests()), 0)
	})
	withAWS(t, "a refusal that quotes the session's token does not put it in the record", account.Environ(), func(t *testing.T) {
		model := fm.Script(fm.Refuse(403).Body(`{"message":"The canonical string has ` + account.SessionToken + `"}`))
		got := newRig(t, model, signing, func(o *proxy.Options) { o.LogUpstreamErrors = true }).ask(p)
		if message := got.result.Failure.Message; strings.Contains(message, account.SessionToken) || !strings.Contains(message, "canonical") {
			t.Error(message)
		}
	})
	file := filepath.Join(t.TempDir(), "credentials")
	withAWS(t, "a profile's file that is replaced is read again", []string{"AWS_SHARED_CREDENTIALS_FILE=" + file}, func(t *testing.T) {
		r := newRig(t, guarded(), signing, func(o *proxy.Options) { o.Routes[0].Upstream.AWSProfile = "models" })
		for _, c := range []struct {
			secret string
			want   int
		}{{"revoked", http.StatusForbidden}, {account.Secret, http.StatusOK}} {
			profile := "[models]\naws_access_key_id=" + account.KeyID + "\naws_secret_access_key=" + c.secret + "\naws_session_token=" + account.SessionToken
			if err := os.WriteFile(file, []byte(profile), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(10 * time.Second)
			if got := r.ask(p); got.status != c.want {
				t.Errorf("with the secret %s: %d %s", c.secret, got.status, got.body)
			}
		}
	})
}

func TestAFollowingRouteGoesWhereTheClientWouldHave(t *testing.T) {
	const runtime, mantle = "bedrock-runtime.eu-west-1.amazonaws.com", "bedrock-mantle.eu-west-1.api.aws"
	for _, c := range []struct {
		route, path string
		header      []string
		want        string
	}{
		{runtime, "/model/m/converse", nil, runtime},
		{runtime, "/model/m/converse", signedFor("ap-southeast-2", "bedrock"), "bedrock-runtime.ap-southeast-2.amazonaws.com"},
		{runtime, "/model/m/converse", signedFor("eusc-de-east-1", "bedrock"), "bedrock-runtime.eusc-de-east-1.amazonaws.eu"},
		{runtime, "/model/m/converse", signedFor("elsewhere.test", "bedrock"), runtime},
		{runtime, "/inference-profiles", signedFor("us-gov-west-1", "bedrock"), "bedrock.us-gov-west-1.amazonaws.com"},
		{mantle, "/anthropic/v1/messages", signedFor("us-west-2", "bedrock-mantle"), "bedrock-mantle.us-west-2.api.aws"},
	} {
		// The rig's network has no such hosts, so the record alone tells.
		withAWS(t, c.want, fakeaws.Dummy().Environ(), func(t *testing.T) {
			got := newRig(t, http.NotFoundHandler(), resigning, func(o *proxy.Options) {
				o.Routes[0].Upstream.URL, o.Routes[0].AWSFollow, o.MaxRecoveryAttempts = "https://"+c.route, true, 0
			}).do(http.MethodPost, c.path, "{}", c.header...)
			equal(t, "host", got.attempts[0].Upstream, c.want)
		})
	}
}

func TestSigningThatCannotWorkIsRefusedAtTheStart(t *testing.T) {
	const ireland = "https://vpce-0a.bedrock-runtime.eu-west-1.vpce.amazonaws.com"
	for want, u := range map[string]proxy.Upstream{
		"aws_region: the host does not tell":  {URL: "https://gateway.test", AWSSign: true},
		`aws_region: "Ireland" is not`:        {URL: "https://gateway.test", AWSSign: true, AWSRegion: "Ireland"},
		"aws_region: the host is in":          {URL: ireland, AWSSign: true, AWSRegion: "us-east-1"},
		"aws_sign: the upstream has a key":    {URL: ireland, AWSSign: true, Key: "key"},
		"aws_profile: this has no effect unl": {URL: ireland, AWSProfile: "models"},
	} {
		err := proxy.Options{Routes: []proxy.Route{{Name: "bedrock", Prefix: "/", Upstream: u}}}.Validate()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
