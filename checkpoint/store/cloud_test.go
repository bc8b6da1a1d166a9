//go:build cloud

package store

import "testing"

func TestTheGoogleSDKSendsEachRequestOnce(t *testing.T) {
	wantOneSend(t, func(address string) string {
		t.Setenv("STORAGE_EMULATOR_HOST", address)
		return "gs://bucket"
	})
}

func TestTheAzureSDKSendsEachRequestOnce(t *testing.T) {
	wantOneSend(t, func(address string) string {
		t.Setenv("AZURE_STORAGE_ACCOUNT", "test")
		t.Setenv("AZURE_STORAGE_KEY", "dGVzdA==")
		return "azblob://container?protocol=http&localemu=true&domain=" + address
	})
}
