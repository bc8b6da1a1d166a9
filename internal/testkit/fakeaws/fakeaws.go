// Package fakeaws checks a request's Signature Version 4 as Bedrock does. It shares no code with
// AWS's signer, so that each checks the other.
package fakeaws

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Account is whom an endpoint lets in.
type Account struct {
	KeyID, Secret, SessionToken string
	// APIKey, if set, is taken as a bearer in place of a signature.
	APIKey          string
	Region, Service string
}

// Dummy returns an account on Bedrock whose credentials are good for nothing else.
func Dummy() Account {
	return Account{KeyID: "DUMMYKEYID", Secret: "dummy-secret", SessionToken: "dummy-session", Region: "eu-west-1", Service: "bedrock"}
}

// Environ returns the variables from which SDKs take the account.
func (a Account) Environ() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + a.KeyID, "AWS_SECRET_ACCESS_KEY=" + a.Secret, "AWS_SESSION_TOKEN=" + a.SessionToken,
		"AWS_REGION=" + a.Region, "AWS_DEFAULT_REGION=" + a.Region, "AWS_EC2_METADATA_DISABLED=true",
	}
}

// Guard passes the account's requests on, and answers all others with 403.
func (a Account) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
		if code, why := a.check(req, body); code != "" {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("X-Amzn-Errortype", code)
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, `{"message":%q}`, why)
			return
		}
		next.ServeHTTP(w, req)
	})
}

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)$`)

func (a Account) check(req *http.Request, body []byte) (code, why string) {
	const invalid = "InvalidSignatureException"
	given := req.Header.Get("Authorization")
	if a.APIKey != "" && given == "Bearer "+a.APIKey {
		return "", ""
	}
	parts := authorization.FindStringSubmatch(given)
	if parts == nil {
		return "MissingAuthenticationTokenException", "no signature, and no known key"
	}
	keyID, scope, signed, signature := parts[1], parts[2], strings.Split(parts[3], ";"), parts[4]
	stamp := req.Header.Get("X-Amz-Date")
	at, err := time.Parse("20060102T150405Z", stamp)
	switch {
	case keyID != a.KeyID || req.Header.Get("X-Amz-Security-Token") != a.SessionToken:
		return "UnrecognizedClientException", "unknown key or session"
	case req.Header.Get("X-Api-Key") != "":
		return invalid, "both a signature and a key"
	case err != nil || time.Since(at).Abs() > 5*time.Minute:
		return invalid, "the signature has expired"
	case scope != stamp[:8]+"/"+a.Region+"/"+a.Service+"/aws4_request":
		return invalid, "signed for another region or service"
	case !slices.Contains(signed, "host") && !slices.Contains(signed, ":authority"):
		return invalid, "the host is not signed"
	}

	key := []byte("AWS4" + a.Secret)
	for part := range strings.SplitSeq(scope, "/") {
		key = mac(key, part)
	}
	text := strings.Join([]string{"AWS4-HMAC-SHA256", stamp, scope, hash([]byte(canonical(req, signed, body)))}, "\n")
	if signature != hex.EncodeToString(mac(key, text)) {
		return invalid, "the signature does not match"
	}
	return "", ""
}

func canonical(req *http.Request, signed []string, body []byte) string {
	// The path is escaped once more, as it came.
	path, _, _ := strings.Cut(req.RequestURI, "?")
	lines := []string{req.Method, strings.ReplaceAll(url.QueryEscape(path), "%2F", "/"), strings.ReplaceAll(req.URL.Query().Encode(), "+", "%20")}
	for _, name := range signed {
		value := strings.Join(strings.Fields(strings.Join(req.Header.Values(name), ",")), " ")
		if name == "host" || name == ":authority" {
			value = cmp.Or(value, req.Host)
		}
		lines = append(lines, name+":"+value)
	}
	return strings.Join(append(lines, "", strings.Join(signed, ";"), hash(body)), "\n")
}

func hash(b []byte) string { return fmt.Sprintf("%x", sha256.Sum256(b)) }

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}
