package upstream

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// EndToEnd returns a copy of h without what concerns only one connection.
// Proxy-Authorization stays, since some upstreams expect it from the agent.
func EndToEnd(h http.Header) http.Header {
	out := h.Clone()
	for _, value := range h["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			out.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range []string{"Connection", "Proxy-Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings", "Expect", "Alt-Svc"} {
		delete(out, name)
	}
	return out
}

// keyHeaders are where the providers take an API key.
func keyHeaders() []string {
	return []string{"X-Api-Key", "Api-Key", "X-Goog-Api-Key", "Authorization"}
}

// IsCredential reports whether a header or query parameter is named like a secret.
func IsCredential(name string) bool {
	name = strings.ToLower(name)
	return name == "sig" || name != "idempotency-key" && slices.ContainsFunc(
		[]string{"auth", "key", "token", "secret", "cookie", "password", "signature"},
		func(part string) bool { return strings.Contains(name, part) })
}

// KeyHeader returns the header in which a request carries its key, or "".
func (r *Request) KeyHeader() string {
	for _, name := range keyHeaders() {
		if r.Header.Get(name) != "" {
			return name
		}
	}
	return ""
}

// Credentials returns the values of the headers and query parameters that are named like a secret.
func (r *Request) Credentials() (secrets []string) {
	query, _ := url.ParseQuery(r.Query)
	for _, named := range []map[string][]string{r.Header, query} {
		for name, values := range named {
			if IsCredential(name) {
				secrets = append(secrets, values...)
			}
		}
	}
	return secrets
}

// DropCredentials removes every header and query parameter that is named like a secret.
func (r *Request) DropCredentials() {
	for name := range r.Header {
		if IsCredential(name) {
			delete(r.Header, name)
		}
	}
	r.dropParams(IsCredential)
}

// DropKey removes the headers with the agent's own key, or its AWS signature.
func (r *Request) DropKey() {
	for _, name := range append(keyHeaders(), "X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-Sha256") {
		delete(r.Header, name)
	}
}

// SetKey puts key in the named header, in place of the agent's own.
func (r *Request) SetKey(header, key string) {
	r.DropKey()
	r.dropParams(func(name string) bool { return name == "key" })
	if strings.EqualFold(header, "Authorization") && !strings.Contains(key, " ") {
		key = "Bearer " + key
	}
	r.Header.Set(header, key)
}

// dropParams edits the query as text, so that the rest keeps its order and escapes.
func (r *Request) dropParams(drop func(name string) bool) {
	r.Query = strings.Join(slices.DeleteFunc(strings.Split(r.Query, "&"), func(param string) bool {
		name, _, _ := strings.Cut(param, "=")
		return drop(name)
	}), "&")
}

// CheckKey returns an error if a key cannot be sent in a header. The error never quotes it.
func CheckKey(key string) error {
	if key == "" {
		return errors.New("the key is empty")
	}
	if !httpguts.ValidHeaderFieldValue(key) {
		return errors.New("the key has a line break or a control character inside it")
	}
	return nil
}

// ReadKey returns the key in a file, without the space around it.
func ReadKey(file string) (string, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("read the key: %w", err)
	}
	key := string(bytes.TrimSpace(trimBOM(content)))
	if err := CheckKey(key); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	return key, nil
}

func trimBOM(b []byte) []byte { return bytes.TrimPrefix(b, []byte("\xEF\xBB\xBF")) }
