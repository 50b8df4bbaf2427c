// Package conformance holds Millrace's operators against what Kafka Streams put out for the same input.
package conformance

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams"
	"github.com/millrace-io/millrace/streams/streamstest"
)

var casesFile = flag.String("cases", "testdata/kafka-streams.jsonl.gz", "a `file` of cases, as gzipped JSON lines")

type testCase struct {
	Topology, Compare string
	Params            params
	Steps             []struct {
		Topic, Key string
		Value      *string
		Time       int64
		Out        []result
	}
}

type result struct {
	Key, Value string
	Deleted    bool
	Time       int64
}

func (r *result) UnmarshalJSON(data []byte) error {
	var value *string
	err := json.Unmarshal(data, &[]any{&r.Key, &value, &r.Time})
	if r.Deleted = value == nil; !r.Deleted {
		r.Value = *value
	}
	return err
}

func readCases(t *testing.T) (cases []testCase) {
	data, err := os.Open(*casesFile)
	if errors.Is(err, os.ErrNotExist) && !filepath.IsAbs(*casesFile) { // go test runs in the package's folder
		data, err = os.Open(filepath.Join("../..", *casesFile))
	}
	require.NoError(t, err)
	defer func() { require.NoError(t, data.Close()) }()
	unpacked, err := gzip.NewReader(data)
	require.NoError(t, err, "%s must be gzipped", *casesFile)
	for decoder := json.NewDecoder(unpacked); ; {
		var c testCase
		if err := decoder.Decode(&c); errors.Is(err, io.EOF) {
			require.NotEmpty(t, cases)
			return cases
		} else {
			require.NoError(t, err, "case %d", len(cases)+1)
		}
		cases = append(cases, c)
	}
}

func TestKafkaStreamsCases(t *testing.T) {
	defined, count := topologies(), map[string]uint64{}
	for _, c := range readCases(t) {
		count[c.Topology]++
		t.Run(fmt.Sprintf("%s/%d", c.Topology, count[c.Topology]), func(t *testing.T) {
			require.Contains(t, defined, c.Topology)
			topology := streams.NewTopology()
			defined[c.Topology](topology, c.Params)
			c.check(t, streamstest.NewWith(t, topology, streamstest.Options{Partitions: 1}))
			c.check(t, streamstest.NewWith(t, topology, streamstest.Options{Partitions: 1, Chaos: count[c.Topology]}))
		})
	}
}

func (c testCase) check(t *testing.T, d *streamstest.Driver) {
	output := streamstest.Open(d, out)
	var allWanted, allGot []result
	for i, step := range c.Steps {
		input := streamstest.Open(d, map[string]streams.Topic[string, string]{"a": a, "b": b}[step.Topic]).At(time.UnixMilli(step.Time))
		if step.Value == nil {
			input.Delete(step.Key)
		} else {
			input.Send(step.Key, *step.Value)
		}
		var got []result
		for _, r := range output.Read() {
			if !strings.HasPrefix(r.Key, "end") {
				got = append(got, result{r.Key, r.Value, r.Deleted, r.Time.UnixMilli()})
			}
		}
		allWanted, allGot = append(allWanted, step.Out...), append(allGot, got...)
		switch c.Compare {
		case "records":
			require.ElementsMatch(t, step.Out, got, "step %d", i)
		case "table":
			require.Equal(t, tableOf(allWanted), tableOf(allGot), "step %d", i)
		default:
			require.Equal(t, "overall", c.Compare)
		}
	}
	if c.Compare == "overall" {
		require.Equal(t, counts(allWanted), counts(allGot))
	}
}

func tableOf(results []result) map[string]string {
	table := map[string]string{}
	for _, r := range results {
		if table[r.Key] = r.Value; r.Deleted {
			delete(table, r.Key)
		}
	}
	return table
}

func counts(results []result) map[result]int {
	seen := map[result]int{}
	for _, r := range results {
		r.Time = 0
		seen[r]++
	}
	return seen
}
