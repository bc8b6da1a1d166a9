package sigv4

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/aws/smithy-go/encoding/httpbinding"
)

// A Signature is the one with which a request came. AWS's SDK can make signatures, but not check them.
type Signature struct {
	keyID, sessionToken, scope string
	// text is what was signed, and value the result, in hex.
	text, value string
}

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 +Credential=([^/]+)/([^,]+), *SignedHeaders=([^,]+), *Signature=(\w+)$`)

// Received returns the signature of a request with this body. If it has none, nobody has made the result.
func Received(req *http.Request, body io.Reader) *Signature {
	m := authorization.FindStringSubmatch(req.Header.Get("Authorization"))
	if m == nil {
		return new(Signature)
	}
	lines := []string{req.Method, httpbinding.EscapePath(req.URL.EscapedPath(), false), strings.ReplaceAll(req.URL.Query().Encode(), "+", "%20")}
	for name := range strings.SplitSeq(m[3], ";") {
		value := strings.Join(strings.Fields(strings.Join(req.Header.Values(name), ",")), " ")
		if name == "host" || name == ":authority" {
			value = req.Host
		}
		lines = append(lines, name+":"+value)
	}
	canonical := strings.Join(append(lines, "", m[3], digest(body)), "\n")
	text := strings.Join([]string{"AWS4-HMAC-SHA256", req.Header.Get("X-Amz-Date"), m[2], digest(strings.NewReader(canonical))}, "\n")
	return &Signature{keyID: m[1], sessionToken: req.Header.Get("X-Amz-Security-Token"), scope: m[2], text: text, value: m[4]}
}

func (s *Signature) madeWith(k Keys) bool {
	sum := []byte("AWS4" + k.SecretAccessKey)
	for _, part := range append(strings.Split(s.scope, "/"), s.text) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return k.AccessKeyID != "" && s.keyID == k.AccessKeyID && s.sessionToken == k.SessionToken && hmac.Equal([]byte(hex.EncodeToString(sum)), []byte(s.value))
}

func digest(content io.Reader) string {
	hash := sha256.New()
	_, _ = io.Copy(hash, content) // it is in memory
	return hex.EncodeToString(hash.Sum(nil))
}
