// Package miniotest starts a real MinIO server for tests.
package miniotest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	user     = "testuser"
	password = "testsecret123"
	region   = "us-east-1"
)

// A Server is a MinIO that listens on loopback until its test ends.
type Server struct {
	// Endpoint is the server's base URL.
	Endpoint string
	client   *s3.Client
}

// Start runs the minio on PATH, and fails the test if there is none.
func Start(t testing.TB) *Server {
	t.Helper()
	dir, addr := t.TempDir(), freeAddress(t)
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()

	cmd := exec.CommandContext(t.Context(), "minio", "server", "--quiet", "--address", addr, filepath.Join(dir, "data"))
	cmd.Env = []string{
		"HOME=" + dir, "MINIO_ROOT_USER=" + user, "MINIO_ROOT_PASSWORD=" + password,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
	}
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatalf("start MinIO (conda-forge's minio-server): %v", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })

	s := &Server{Endpoint: "http://" + addr}
	s.client = s3.New(s3.Options{
		BaseEndpoint: &s.Endpoint, Region: region, UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(user, password, ""),
	})
	for deadline := time.Now().Add(time.Minute); !s.ready(t.Context()); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("MinIO did not become ready:\n%s", output)
		}
	}
	return s
}

// NewBucket creates an empty bucket and returns its store URL.
func (s *Server) NewBucket(t testing.TB) string {
	t.Helper()
	name := "b" + strings.ToLower(rand.Text())
	if _, err := s.client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: aws.String(name)}); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("s3://%s?endpoint=%s&use_path_style=true&region=%s", name, s.Endpoint, region)
}

// Env returns the variables, as NAME=value, that give a process the server's
// credentials and keep the AWS SDK from looking for any others.
func Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + user, "AWS_SECRET_ACCESS_KEY=" + password, "AWS_SESSION_TOKEN=",
		"AWS_REGION=" + region, "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Setenv sets [Env] in this process until the test ends.
func Setenv(t testing.TB) {
	for _, variable := range Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func (s *Server) ready(ctx context.Context) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.Endpoint+"/minio/health/cluster", nil)
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	_ = resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func freeAddress(t testing.TB) string {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	return l.Addr().String()
}
