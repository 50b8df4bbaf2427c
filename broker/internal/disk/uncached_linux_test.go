package disk

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUncachedReadsEachGetTheirOwnResult(t *testing.T) {
	path, contents := filepath.Join(t.TempDir(), "file"), make([]byte, 200*Alignment+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(contents) // never fails
	require.NoError(t, os.WriteFile(path, contents, 0o600))
	wait, err := startUncached(path, make([]byte, 16*Alignment), 0)
	if err != nil {
		t.Skip("this system has no uncached reads:", err)
	}
	_, err = wait()
	require.NoError(t, err)

	var wg sync.WaitGroup
	for seed := range uint64(8) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 10 {
				var checks []func()
				for range 8 {
					data, from := make([]byte, (16+random.IntN(16))*Alignment), random.IntN(201)*Alignment
					wait, err := startUncached(path, data, int64(from))
					if !assert.NoError(t, err) {
						continue
					}
					checks = append(checks, func() {
						n, err := wait()
						assert.NoError(t, err)
						assert.True(t, bytes.Equal(contents[from:min(from+len(data), len(contents))], data[:n]))
					})
				}
				for _, i := range random.Perm(len(checks)) {
					checks[i]()
				}
			}
		})
	}
	wg.Wait()
}
