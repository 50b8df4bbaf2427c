//go:build external && unix

// Package chaos runs copies of a program as real processes, behind a proxy that spoils their requests, kills and
// freezes them and their brokers, and holds all that they commit against a model.
//
//	go test -tags external ./test/chaos -v -timeout 0 -faults 1000
//
// A seed fixes the input and the order of the faults. Where exactly each one lands depends on timing.
package chaos

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	faultCount = flag.Int("faults", 60, "how many faults each run injects")
	seed       = flag.Uint64("seed", 0, "the seed; 0 picks one")
	overflow   = flag.Bool("overflow", false, "start with producer epochs that are about to run out, which takes a while")
	kafkaNodes = flag.Int("kafka-nodes", 1, "the size of the Kafka cluster")
	kafkaPort  = flag.Int("kafka-port", 19692, "its first port; it takes 100 above that too")
)

// faultsPerRound come between two checks that the application catches up.
const faultsPerRound = 30

func TestMillrace(t *testing.T) {
	node := build(t)
	for _, version := range []int{2, 1} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			require.NoError(t, play(t, node, startMillrace(t, node, version), *faultCount, allFaults()))
		})
	}
}

func TestKafka(t *testing.T) {
	node := build(t)
	for _, version := range []int{2, 1} {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			faults := allFaults()
			if *kafkaNodes == 1 { // its partitions would have no leader, and Kafka then drops markers: see docs/guarantee.md
				faults = copyFaults()
			}
			require.NoError(t, play(t, node, startKafka(t, *kafkaNodes, version), *faultCount, faults))
		})
	}
}

// A mutation replaces text in one of the runner's files.
type mutation struct{ file, old, new string }

func TestTheOracleCatchesAMutant(t *testing.T) {
	for name, tc := range map[string]struct {
		mutation mutation
		fault    fault
	}{
		"offsets are sent without the member's identity": {
			mutation{"producer.go", "req.MemberID, req.Generation = p.s.group.identity()", `req.MemberID, req.Generation, req.InstanceID = "", -1, nil`},
			freezeAt(beginning, before),
		},
		"a partition's error is not looked at": {
			mutation{"produce.go", "if code := kerr.ErrorForCode(result.ErrorCode); code != nil && (err == nil", "if code := kerr.ErrorForCode(0); code != nil && (err == nil"},
			corruptOneBatch,
		},
	} {
		t.Run(name, func(t *testing.T) {
			mutant := build(t, tc.mutation)
			err := play(t, mutant, startMillrace(t, mutant, 2), 25*faultsPerRound, []fault{tc.fault})
			require.ErrorIs(t, err, errWrong)
			t.Log(err)
		})
	}
}

// build compiles the node, with the product's source changed only in the compiler's view.
func build(t *testing.T, mutations ...mutation) string {
	dir, replace := t.TempDir(), map[string]string{}
	for _, m := range mutations {
		path, err := filepath.Abs(filepath.Join("../../streams/internal/runner", m.file))
		require.NoError(t, err)
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(source), m.old), "the mutation no longer fits %s", m.file)
		replace[path] = filepath.Join(dir, m.file)
		require.NoError(t, os.WriteFile(replace[path], []byte(strings.Replace(string(source), m.old, m.new, 1)), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	out, err := exec.Command("go", "build", "-ldflags=-w", "-overlay", filepath.Join(dir, "overlay.json"), "-o", filepath.Join(dir, "node"), "./node").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, "node")
}

// play injects faults in rounds, and after each waits for all output. At the end it reads every key's state back
// through the program twice: from the copies' disks, and from the changelogs alone.
func play(t *testing.T, node string, brokers []*process, count int, faults []fault) (err error) {
	chosen, started := *seed, time.Now()
	if chosen == 0 {
		chosen = rand.Uint64N(1e9)
	}
	if *overflow {
		ageProducers(t, brokers[0])
	}
	w := newWorld(t, node, brokers, chosen)
	defer func() {
		t.Logf("seed %d: %s; %d outputs checked in %v", chosen, w.summary(), w.oracle.checked(), time.Since(started).Round(time.Second))
		if err != nil && (len(faults) > 1 || !errors.Is(err, errWrong)) {
			w.dumpLogs()
		}
	}()
	for err = w.calm(); err == nil && w.injected() < count; {
		for range min(faultsPerRound, count-w.injected()) {
			if faults[w.random.IntN(len(faults))](w); w.oracle.failure() != nil {
				break
			}
			time.Sleep(time.Duration(w.random.IntN(150)) * time.Millisecond)
		}
		err = w.calm()
	}
	for _, wipe := range []bool{false, true} {
		if err != nil {
			return err
		}
		for _, c := range w.copies {
			c.restart(syscall.SIGKILL, func() { c.wipeIf(wipe) })
		}
		w.oracle.touchEveryKey()
		err = w.calm()
	}
	return err
}
