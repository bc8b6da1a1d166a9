package server

import (
	"testing"

	"agent-sidecar/internal/config"
)

func TestTheReportCommandWorksAnywhereAndHoldsNoCredential(t *testing.T) {
	t.Chdir("/")
	for _, c := range []struct{ store, key, want string }{
		{"runs", "keys/a b", "/runs --run-id job --store-key-file '/keys/a b'"},
		{"/it's $(here)", "", `'/it'\''s $(here)' --run-id job`},
		{"s3://bucket/a?region=eu-west-1&prefix=b", "", "'s3://bucket/a?prefix=b&region=eu-west-1' --run-id job"},
		{"s3://bucket?endpoint=https://me:hunter2@minio:9000&use_path_style=true", "", "'s3://bucket?endpoint=https%3A%2F%2Fminio%3A9000&use_path_style=true' --run-id job"},
		{"s3://bucket?endpoint=https%3A%2F%2Fme%3Ahunter2%40minio%3Fsig%3Dhunter2", "", "'s3://bucket?endpoint=https%3A%2F%2Fminio' --run-id job"},
		{"s3://bucket?endpoint=me:hunter2@minio:9000", "", "'s3://bucket?endpoint=minio%3A9000' --run-id job"},
		{"s3://bucket/a%3Fb%25", "", "s3://bucket/a%3Fb%25 --run-id job"},
	} {
		cfg := config.Config{Workspace: "/work", Store: c.store, RunID: "job", StoreKeyFile: c.key}
		if got := reportCommand(&cfg); got != "sidecar report --store "+c.want {
			t.Errorf("%s gives %s", c.store, got)
		}
	}
}
