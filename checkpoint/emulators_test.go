//go:build interop && cloud

package checkpoint_test

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"

	"agent-sidecar/checkpoint"
)

// startEmulator runs a program on PATH with a free port after its arguments, and returns its address.
func startEmulator(t *testing.T, env []string, program string, args ...string) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	check(t, listener.Close())
	_, port, _ := net.SplitHostPort(address)

	cmd := exec.CommandContext(t.Context(), program, append(args, port)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir}, env...)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			check(t, conn.Close())
			return address
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s does not listen: %v", program, err)
		}
	}
}

func newBucketName() string { return "b" + strings.ToLower(rand.Text()) }

func wantMissingBucket(t *testing.T, location string) {
	_, err := newFixtureAt(t, location, nil).run.StartingGeneration(t.Context())
	if wantErrorOf(t, err, nil, "the bucket does not exist"); errors.Is(err, checkpoint.ErrNotFound) {
		t.Errorf("%v passes for a run without a history", err)
	}
}

func TestOnFakeGCS(t *testing.T) {
	address := startEmulator(t, nil, "fake-gcs-server",
		"-scheme", "http", "-backend", "memory", "-host", "127.0.0.1", "-public-host", "127.0.0.1", "-port")
	// This also keeps the SDK from looking for credentials.
	t.Setenv("STORAGE_EMULATOR_HOST", address)
	testStore(t, func(t *testing.T) string {
		name := newBucketName()
		resp, err := http.Post("http://"+address+"/storage/v1/b", "application/json", strings.NewReader(fmt.Sprintf(`{"name":%q}`, name)))
		check(t, err)
		defer resp.Body.Close()
		wantEqual(t, "creating a bucket", resp.StatusCode, http.StatusOK)
		return "gs://" + name + "/team"
	})
	wantMissingBucket(t, "gs://"+newBucketName())
}

func TestOnAzurite(t *testing.T) {
	account, key := "test", base64.StdEncoding.EncodeToString([]byte("not a secret"))
	address := startEmulator(t, []string{"AZURITE_ACCOUNTS=" + account + ":" + key}, "azurite-blob",
		"--silent", "--inMemoryPersistence", "--skipApiVersionCheck", "--blobHost", "127.0.0.1", "--blobPort")
	// With a key, the SDK looks for no other credentials.
	for name, value := range map[string]string{"ACCOUNT": account, "KEY": key, "DOMAIN": address, "PROTOCOL": "http", "IS_LOCAL_EMULATOR": "true"} {
		t.Setenv("AZURE_STORAGE_"+name, value)
	}
	client := must(azblob.NewClientWithSharedKeyCredential("http://"+address+"/"+account, must(azblob.NewSharedKeyCredential(account, key)), nil))
	testStore(t, func(t *testing.T) string {
		name := newBucketName()
		must(client.CreateContainer(t.Context(), name, nil))
		return "azblob://" + name + "/team"
	})
	wantMissingBucket(t, "azblob://"+newBucketName())
}
