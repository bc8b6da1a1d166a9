package issues

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type statuses chan string

func (s statuses) RoundTrip(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	s <- regexp.MustCompile(`"status":"(\w+)"`).FindStringSubmatch(string(body))[1]
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, err
}

func TestARunRepeatsItsCheckInForAsLongAsItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(statuses, 100)
		r, err := New(Options{DSN: "http://key@sentry.test/1", Client: &http.Client{Transport: sent}})
		if err != nil {
			t.Fatal(err)
		}
		m := r.Monitor("nightly")
		for range 25 {
			m.Set(CheckIn{Status: "in_progress"})
			time.Sleep(time.Minute)
		}
		m.Set(CheckIn{Status: "ok"})
		time.Sleep(time.Hour)
		_ = r.Shutdown(t.Context())
		var got []string
		for len(sent) > 0 {
			got = append(got, <-sent)
		}
		if strings.Join(got, " ") != "in_progress in_progress in_progress ok" {
			t.Errorf("got %q", got)
		}
	})
}
