package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const asProgram = "EDITS_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func command(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "KUBERNETES_SERVICE_HOST=")
	return cmd
}

func run(t *testing.T, args ...string) (stdout, stderr string) {
	var out, log bytes.Buffer
	cmd := command(args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	require.NoError(t, cmd.Run(), &log)
	return out.String(), log.String()
}

// results are edits and added characters, by channel and hour.
type results map[string][2]int64

func parse(t *testing.T, stdout string) results {
	got := results{}
	for line := range strings.Lines(stdout) {
		var r struct {
			Channel, Hour string
			Edits, Added  int64
		}
		require.NoError(t, json.Unmarshal([]byte(line), &r))
		require.NotContains(t, got, r.Channel+" "+r.Hour)
		got[r.Channel+" "+r.Hour] = [2]int64{r.Edits, r.Added}
	}
	return got
}

// generate returns lines in no order of time, and what they add up to.
func generate(n int) (lines []string, want results) {
	random, want := rand.New(rand.NewPCG(7, 0)), results{}
	for range n {
		at := time.Date(2016, time.June, 27, 0, 0, random.IntN(30*3600), 0, time.UTC)
		channel, robot, added := []string{"#en.wikipedia", "#de.wikipedia", "#sh.wikipedia"}[random.IntN(3)], random.IntN(3) == 0, random.Int64N(500)
		lines = append(lines, fmt.Sprintf(`{"timestamp":%q,"channel":%q,"page":"Ærø","isRobot":%t,"added":%d}`, at.Format(time.RFC3339), channel, robot, added))
		if key := channel + " " + at.Truncate(time.Hour).Format(time.RFC3339); !robot {
			want[key] = [2]int64{want[key][0] + 1, want[key][1] + added}
		}
	}
	return lines, want
}

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "edits.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTheSimulationSaysThatItIsOne(t *testing.T) {
	stdout, stderr := run(t)
	require.Contains(t, stderr, "simulated")
	require.Regexp(t, `2025-01-15 09:00 +#de.wikipedia +German +\d+ +\d+`, stdout)
	require.Regexp(t, `#eo.wikipedia +- `, stdout, "a wiki without a name stays in")
}

func TestAFileAsWindowsSavesItWithABrokenLine(t *testing.T) {
	lines, want := generate(500)
	stdout, stderr := run(t, "-json", "-input", save(t, "\ufeff"+lines[0]+"\r\n\r\n"+`{"timestamp":`+"\r\n"+strings.Join(lines[1:], "\r\n")))
	require.Equal(t, want, parse(t, stdout))
	require.Contains(t, stderr, "line 3 of edits.jsonl went to the dead letters")
}

func TestKillsAndRerunsChangeNothing(t *testing.T) {
	lines, want := generate(20_000)
	args := []string{"-json", "-data", t.TempDir(), "-input", save(t, strings.Join(lines, "\n"))}
	for delay := 10 * time.Millisecond; delay < 200*time.Millisecond; delay += 20 * time.Millisecond {
		cmd := command(args...)
		require.NoError(t, cmd.Start())
		time.Sleep(delay)
		_ = cmd.Process.Kill() // it may have finished
		_ = cmd.Wait()
	}
	for range 2 {
		stdout, _ := run(t, args...)
		require.Equal(t, want, parse(t, stdout))
	}
}

func TestAFileThatHasGrownAddsItsNewLines(t *testing.T) {
	lines, want := generate(1000)
	data := t.TempDir()
	run(t, "-data", data, "-input", save(t, strings.Join(lines[:600], "\n")+"\n"))
	stdout, _ := run(t, "-json", "-data", data, "-input", save(t, strings.Join(lines, "\n")))
	require.Equal(t, want, parse(t, stdout))
}
