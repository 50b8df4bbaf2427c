//go:build external && linux

package connectors

import (
	"bytes"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/connect/elasticsearch"
	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/connect/postgres"
	"github.com/millrace-io/millrace/internal/connecttest"
)

var count = flag.Int("records", 100_000, "records in each round of a benchmark")

// posts returns made-up posts, as the fields id, author, text, likes and at.
func posts() (rows [][]any) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range *count {
		words := make([]string, 10+random.IntN(20))
		for w := range words {
			words[w] = fmt.Sprintf("w%x", random.IntN(1+random.IntN(50_000)))
		}
		rows = append(rows, []any{fmt.Sprint("p", random.Uint64()), fmt.Sprint("user", random.IntN(10_000)), strings.Join(words, " "),
			random.IntN(1000), time.Unix(int64(1.7e9+i), 0).UTC().Format(time.RFC3339)})
	}
	return rows
}

func document(row []any) string {
	return fmt.Sprintf(`{"id":%q,"author":%q,"text":%q,"likes":%d,"at":%q}`, row...)
}

func loaded(b *testing.B, rows [][]any) *connecttest.Rig {
	rig := newRig(b)
	rig.Logger = slog.New(slog.DiscardHandler)
	var records []*kgo.Record
	for _, row := range rows {
		records = append(records, kgo.KeyStringRecord(row[0].(string), document(row)))
	}
	rig.Produce(records...)
	return rig
}

// compare runs a baseline and a sink in turn, each into a new target, after a round of both to warm up.
func compare(b *testing.B, baseline, sink func(target string) time.Duration) {
	baseline("warm_baseline")
	sink("warm_sink")
	var base, ours time.Duration
	rounds := 0
	for ; b.Loop(); rounds++ {
		steps := []func(){func() { base += baseline(fmt.Sprint("baseline", rounds)) }, func() { ours += sink(fmt.Sprint("sink", rounds)) }}
		steps[rounds%2]()
		steps[1-rounds%2]()
	}
	b.ReportMetric(float64(rounds**count)/base.Seconds(), "baseline-records/s")
	b.ReportMetric(float64(rounds**count)/ours.Seconds(), "sink-records/s")
	b.ReportMetric(100*base.Seconds()/ours.Seconds(), "%")
}

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// BenchmarkOpenSearch compares the sink with four clients that send prepared bulk bodies, with the same ids.
func BenchmarkOpenSearch(b *testing.B) {
	s, rows := newOpenSearch(b), posts()
	rig := loaded(b, rows)
	var bodies []string
	for chunk := range slices.Chunk(rows, 5000) {
		var body strings.Builder
		for _, row := range chunk {
			fmt.Fprintf(&body, "{\"index\":{\"_id\":%q}}\n%s\n", row[0], document(row))
		}
		bodies = append(bodies, body.String())
	}
	into := func(load func(index string)) func(string) time.Duration {
		return func(index string) time.Duration {
			s.call(b, "PUT", "/"+index, "")
			defer s.call(b, "DELETE", "/"+index, "")
			took := timed(func() { load(index) })
			s.call(b, "POST", "/"+index+"/_refresh", "")
			require.Contains(b, string(s.call(b, "GET", "/"+index+"/_count", "")), fmt.Sprintf(`"count":%d,`, len(rows)))
			return took
		}
	}
	compare(b, into(func(index string) {
		var clients sync.WaitGroup
		for client := range 4 {
			clients.Go(func() {
				for i := client; i < len(bodies); i += 4 {
					s.call(b, "POST", "/"+index+"/_bulk?filter_path=errors", bodies[i])
				}
			})
		}
		clients.Wait()
	}), into(func(index string) {
		rig.Finish(elasticsearch.Sink(rig.Topic, elasticsearch.Config{URL: s.url, Index: index, IDFromKey: true}))
	}))
}

// BenchmarkPostgres compares the sink with one COPY of prepared text into a temporary table, and one upsert from it.
func BenchmarkPostgres(b *testing.B) {
	d, rows := newDatabase(b), posts()
	rig := loaded(b, rows)
	var text []byte
	for _, row := range rows {
		text = fmt.Appendf(text, "%s\t%s\t%s\t%d\t%s\n", row...)
	}
	into := func(load func(table string)) func(string) time.Duration {
		return func(table string) time.Duration {
			d.query(b, `CREATE TABLE `+table+` (id text PRIMARY KEY, author text, text text, likes int, at timestamptz); CHECKPOINT`)
			defer d.query(b, `DROP TABLE `+table)
			took := timed(func() { load(table) })
			require.Equal(b, []string{fmt.Sprint(len(rows))}, d.query(b, `SELECT count(*) FROM `+table))
			return took
		}
	}
	compare(b, into(func(table string) {
		conn, err := pgx.Connect(b.Context(), d.url)
		require.NoError(b, err)
		_, err = conn.Exec(b.Context(), `CREATE TEMP TABLE staging (LIKE `+table+`)`)
		require.NoError(b, err)
		_, err = conn.PgConn().CopyFrom(b.Context(), bytes.NewReader(text), `COPY staging FROM STDIN`)
		require.NoError(b, err)
		_, err = conn.Exec(b.Context(), `INSERT INTO `+table+` SELECT * FROM staging ON CONFLICT (id) DO UPDATE
			SET author = excluded.author, text = excluded.text, likes = excluded.likes, at = excluded.at`)
		require.NoError(b, err)
		require.NoError(b, conn.Close(b.Context()))
	}), into(func(table string) {
		rig.Finish(postgres.Sink(rig.Topic, postgres.Config{URL: d.url, Table: table}))
	}))
}

// BenchmarkFile reads the same posts from a file, from the source's start to its last commit.
func BenchmarkFile(b *testing.B) {
	var text []byte
	for _, row := range posts() {
		text = append(append(text, document(row)...), '\n')
	}
	path := b.TempDir() + "/posts.jsonl"
	require.NoError(b, os.WriteFile(path, text, 0o600))
	b.SetBytes(int64(len(text)))
	rig, lines := newRig(b), int64(0)
	for b.Loop() {
		rig.Topic += "x"
		lines += rig.Finish(file.Lines(path, rig.Topic)).Records
	}
	b.ReportMetric(float64(lines)/b.Elapsed().Seconds(), "lines/s")
}
