package admin

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Get asks the admin port at a URL, never through a proxy.
func Get(ctx context.Context, url string) (status int, body []byte, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, nil, err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 3 * time.Second}
	resp, err := client.Do(req)
	if err != nil {
		return 0, nil, fmt.Errorf("no sidecar answers at %s; is it running, and is that its --admin-listen address? (%w)", req.URL.Host, err)
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(io.LimitReader(resp.Body, 64<<20))
	return resp.StatusCode, body, err
}
