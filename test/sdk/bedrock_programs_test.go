//go:build interop

package sdk_test

import (
	"testing"

	"agent-sidecar/test/sdk/programs"
)

func TestProgramsOnBedrock(t *testing.T) {
	t.Parallel()
	t.Run("Python", func(t *testing.T) {
		testBedrock(t, programs.Command(t, "ask.py"), "bedrock", map[string]string{"converse": awsEndpoint, "invoke": awsEndpoint})
	})
	t.Run("JavaScript", func(t *testing.T) {
		testBedrock(t, programs.Command(t, "ask.mjs"), "bedrock", map[string]string{"converse": awsEndpoint, "invoke": "ANTHROPIC_BEDROCK_BASE_URL"})
	})
	t.Run("JavaScript on Mantle", func(t *testing.T) {
		testBedrock(t, programs.Command(t, "ask.mjs"), "bedrock-mantle", map[string]string{"mantle": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"})
	})
}
