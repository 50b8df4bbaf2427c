package app_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/manifest"
)

func TestThePlanIsPrintedWithoutStartingAnything(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, "-plan")
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "BE_THE_SHOP=1")
	out, err := cmd.Output()
	require.NoError(t, err)
	plan, err := manifest.ParsePlan(out)
	require.NoError(t, err)
	require.NotEmpty(t, plan.Stores)
	made, err := os.ReadDir(cmd.Dir)
	require.NoError(t, err)
	require.Empty(t, made)
}
