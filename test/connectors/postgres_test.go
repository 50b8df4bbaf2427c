//go:build external && linux

package connectors

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/connect/postgres"
	"github.com/millrace-io/millrace/internal/connecttest"
)

type database struct {
	dir, port, url string
	*process
}

func postgresCommand(t testing.TB, program string, args ...string) *exec.Cmd {
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program)
	require.NotEmpty(t, paths, "PostgreSQL is not installed")
	cmd := exec.Command(paths[len(paths)-1], args...)
	if cmd.Dir = "/"; os.Getuid() == 0 { // it refuses to run as root
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func newDatabase(t testing.TB) *database {
	d := &database{dir: filepath.Join(serverDir(t), "data"), port: freePort(t)}
	d.url = "postgres://test@127.0.0.1:" + d.port + "/postgres"
	out, err := postgresCommand(t, "initdb", "-D", d.dir, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", out)
	d.start(t)
	return d
}

// start runs the server, which SIGQUIT stops as a crash would.
func (d *database) start(t testing.TB) {
	d.process = startServer(t, postgresCommand(t, "postgres", "-D", d.dir, "-p", d.port, "-h", "127.0.0.1", "-k", ""), syscall.SIGQUIT, func() bool {
		conn, err := pgx.Connect(t.Context(), d.url)
		return err == nil && conn.Close(t.Context()) == nil
	})
}

// query runs statements, and returns the first column of the last one's rows.
func (d *database) query(t testing.TB, sql string) (values []string) {
	conn, err := pgx.Connect(t.Context(), d.url+"?timezone=UTC")
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	require.NoError(t, err)
	for _, row := range results[len(results)-1].Rows {
		values = append(values, string(row[0]))
	}
	return values
}

func (d *database) sink(rig *connecttest.Rig, table string) connect.Connector {
	return postgres.Sink(rig.Topic, postgres.Config{URL: d.url, Table: table, Name: "sink"})
}

func tombstone(key string) *kgo.Record { return &kgo.Record{Key: []byte(key)} }

func TestPostgres(t *testing.T) {
	d := newDatabase(t)

	t.Run("fields become columns", func(t *testing.T) {
		rig := newRig(t)
		d.query(t, `CREATE SCHEMA "My Shop"; CREATE DOMAIN code AS text NOT NULL DEFAULT 'none';
			CREATE TABLE "My Shop"."Or""ders" (id int PRIMARY KEY, user_name text, "select" numeric, at timestamp, doc jsonb, tags text[], grid int[][],
			raw bytea, paid bool, state text DEFAULT 'new', code code, twice int GENERATED ALWAYS AS (2 * id) STORED)`)
		rig.Produce(
			kgo.KeyStringRecord("1", `{"id":1,"userName":"Zoë\t\\N\n\\.\n'","select":12345678901234567890.10,"at":"2025-01-01T02:00:00+02:00","doc":{"a":["\n"]},
				"tags":["a,b","\"\\",null,"NULL"],"grid":[[1,2],[3,4]],"raw":"AP8=","paid":true,"state":null,"extra":1,"twice":0}`),
			kgo.KeyStringRecord("2", `{"paid":true,"state":"old"}`), kgo.KeyStringRecord("2", `{"doc":"text"}`),
			kgo.KeyStringRecord("3", `{"id":"03"}`), tombstone("3"))
		require.Zero(t, rig.Finish(d.sink(rig, `"My Shop"."Or""ders"`)).DeadLetters)
		require.Equal(t, []string{
			`{"id":1,"user_name":"Zoë\t\\N\n\\.\n'","select":12345678901234567890.10,"at":"2025-01-01T00:00:00","doc":{"a": ["\n"]},` +
				`"tags":["a,b","\"\\",null,"NULL"],"grid":[[1,2],[3,4]],"raw":"\\x00ff","paid":true,"state":null,"code":"none","twice":2}`,
			`{"id":2,"user_name":null,"select":null,"at":null,"doc":"text","tags":null,"grid":null,"raw":null,"paid":null,"state":"new","code":"none","twice":4}`,
		}, d.query(t, `SELECT row_to_json(o) FROM "My Shop"."Or""ders" o ORDER BY id`))
	})

	t.Run("keys of several columns, of another index, and none", func(t *testing.T) {
		rig := newRig(t)
		rig.Partitions = 1
		d.query(t, `CREATE TABLE pairs (a int, b text, n int, PRIMARY KEY (a, b)); CREATE TABLE log (id serial PRIMARY KEY, n int);
			CREATE TABLE always (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int);
			CREATE TABLE named (id serial PRIMARY KEY, b text UNIQUE, n int, note text DEFAULT 'mine'); INSERT INTO named (b, note) VALUES ('x', 'kept')`)
		rig.Produce(kgo.KeyStringRecord(`{"a":1,"b":"x"}`, `{"n":1}`), kgo.KeyStringRecord(`{"a":1,"b":"y"}`, `{"n":2}`), kgo.KeyStringRecord(`{"a":1,"b":"x"}`, `{"n":3}`))
		for _, config := range []postgres.Config{{Table: "pairs"}, {Table: "log"}, {Table: "always"}, {Table: "named", Key: []string{"b"}, Columns: []string{"n"}}} {
			config.URL = d.url
			rig.Finish(postgres.Sink(rig.Topic, config))
		}
		require.Equal(t, []string{"(1,1)", "(2,2)", "(3,3)"}, d.query(t, `SELECT log FROM log ORDER BY id`))
		require.Equal(t, []string{"(1,1)", "(2,2)", "(3,3)"}, d.query(t, `SELECT a FROM always a ORDER BY id`))
		require.Equal(t, []string{"(x,3,kept)", "(y,2,mine)"}, d.query(t, `SELECT (b, n, note) FROM named ORDER BY b`))
		rig.Produce(tombstone(`{"b":"y","a":1}`))
		rig.Finish(postgres.Sink(rig.Topic, postgres.Config{URL: d.url, Table: "pairs"}))
		require.Equal(t, []string{"(1,x,3)"}, d.query(t, `SELECT pairs FROM pairs`))
	})

	t.Run("a column takes the right field", func(t *testing.T) {
		rig := newRig(t)
		d.query(t, `CREATE DOMAIN moment AS timestamp; CREATE TABLE exact (id serial PRIMARY KEY, n int, at moment, ats timestamp[])`)
		const times = `"at":"2025-01-01T02:00:00+02:00","ats":["2025-01-01T02:00:00+02:00"]`
		rig.Produce(kgo.KeyStringRecord("a", `{"id":7,"_id":70,"N":0,"n":1,`+times+`}`),
			kgo.KeyStringRecord(`{"id":8}`, `{"n":1}`), kgo.KeyStringRecord(`{"id":8}`, `{"n":2}`),
			kgo.KeyStringRecord(`{"id":9}`, `{"n":3}`), tombstone(`{"id":9}`))
		rig.Finish(d.sink(rig, "exact"))
		require.Equal(t, []string{`{"id":7,"n":1,"at":"2025-01-01T00:00:00","ats":["2025-01-01T00:00:00"]}`, `{"id":8,"n":2,"at":null,"ats":null}`},
			d.query(t, `SELECT row_to_json(e) FROM exact e ORDER BY id`))
	})

	t.Run("a table made anew under a running sink is filled again", func(t *testing.T) {
		rig := newRig(t)
		d.query(t, `CREATE TABLE running (k text PRIMARY KEY, n int)`)
		rig.Produce(numbered("a", 1))
		sink := d.sink(rig, "running")
		stop := rig.Start(sink)
		rig.Await(sink, func(s connect.Status) bool { return s.Records == 1 })
		d.query(t, `DROP TABLE running; CREATE TABLE running (k text PRIMARY KEY, n int)`)
		rig.Produce(numbered("b", 2))
		rig.Await(sink, func(s connect.Status) bool { return s.Records > 1 })
		require.NoError(t, stop())
		rig.Finish(sink)
		require.Equal(t, []string{"1", "2"}, d.query(t, `SELECT n FROM running ORDER BY n`))
	})

	t.Run("a running sink follows its table's columns", func(t *testing.T) {
		rig := newRig(t)
		d.query(t, `CREATE TABLE altered (k text PRIMARY KEY, n int)`)
		sink := d.sink(rig, "altered")
		stop := rig.Start(sink)
		for i, change := range []string{"ADD unused int", "ADD s text", "DROP n"} {
			d.query(t, `ALTER TABLE altered `+change)
			rig.Produce(kgo.KeyStringRecord(fmt.Sprint(i), `{"n":1,"s":"new"}`))
			rig.Await(sink, func(s connect.Status) bool { return s.Records > int64(i) })
		}
		require.NoError(t, stop())
		require.Equal(t, []string{"(0,,)", "(1,,new)", "(2,,new)"}, d.query(t, `SELECT a.*::text FROM altered a ORDER BY k`))
	})

	t.Run("thousands of bad rows leave the good ones, in order", func(t *testing.T) {
		rig := newRig(t)
		rig.Partitions = 1
		d.query(t, `CREATE TABLE sifted (id serial, n int CHECK (n % 10 <> 1))`)
		var records []*kgo.Record
		var want []string
		for n := range 20_000 {
			if records = append(records, numbered("k", n)); n%10 == 0 {
				records[n].Value = []byte(`{"n":"x"}`)
			} else if n%10 != 1 {
				want = append(want, fmt.Sprint(n))
			}
		}
		rig.Produce(records...)
		require.EqualValues(t, 4000, rig.Finish(d.sink(rig, "sifted")).DeadLetters)
		require.Equal(t, want, d.query(t, `SELECT n FROM sifted ORDER BY id`))
	})

	t.Run("bad rows are dead letters, once", func(t *testing.T) {
		rig := newRig(t)
		rig.Partitions = 1
		d.query(t, `CREATE TABLE strict (k varchar(3) PRIMARY KEY, n int NOT NULL CHECK (n > 0), s text)`)
		rig.Produce(numbered("a", 1), numbered("a", -1), numbered("long", 1), kgo.KeyStringRecord("b", `{"n":"x"}`), kgo.KeyStringRecord("c", `{"s":""}`),
			kgo.KeyStringRecord("d", `{"n":1,"s":"a\u0000b"}`), kgo.KeyStringRecord("e", "\xff"), kgo.StringRecord(`{"n":1}`), kgo.KeyStringRecord("f", `{"z":1}`), numbered("g", 2))
		require.EqualValues(t, 8, rig.Finish(d.sink(rig, "strict")).DeadLetters)
		require.Equal(t, []string{"(a,1,)", "(g,2,)"}, d.query(t, `SELECT s.*::text FROM strict s ORDER BY k`))
		require.Contains(t, d.query(t, `SELECT cause FROM millrace_dead_letters WHERE topic = '`+rig.Topic+`' AND record_offset = 3`)[0], `column n: "x"`)
		rig.Finish(d.sink(rig, "strict"))
		require.Len(t, rig.Letters(), 8)

		// As if the sink had died between the database's commit and the broker's, with the last two letters unreported.
		var earlier kadm.Offsets
		earlier.AddOffset(rig.Topic, 0, 7, -1)
		require.NoError(t, kadm.NewClient(rig.Client()).CommitAllOffsets(t.Context(), rig.App+"-sink", earlier))
		status := rig.Finish(d.sink(rig, "strict"))
		require.Equal(t, []int64{0, 2}, []int64{status.Records, status.DeadLetters})
	})

	t.Run("what cannot work stops the sink and says why", func(t *testing.T) {
		rig := newRig(t)
		rig.Produce(numbered("a", 1), numbered("a", 2))
		require.ErrorContains(t, rig.Try(d.sink(rig, "anew")), `the table "anew" does not exist`)
		d.query(t, `CREATE TABLE anew (k text PRIMARY KEY, n int)`)
		require.ErrorContains(t, rig.Try(postgres.Sink(rig.Topic, postgres.Config{URL: d.url, Table: "anew", Key: []string{"n"}})), "no unique or exclusion constraint")
		require.ErrorContains(t, rig.Try(postgres.Sink(rig.Topic, postgres.Config{URL: d.url + "?user=nobody", Table: "anew"})), "does not exist")
		rig.Finish(d.sink(rig, "anew"))
		rig.DeleteTopic()
		rig.Produce(numbered("a", 3))
		wayOut := fmt.Sprintf(`DELETE FROM "public"."millrace_offsets" WHERE sink = '%s-sink'`, rig.App)
		require.ErrorContains(t, rig.Try(d.sink(rig, "anew")), wayOut)
		d.query(t, wayOut)
		rig.Finish(d.sink(rig, "anew"))
		require.Equal(t, []string{"3"}, d.query(t, `SELECT n FROM anew`))

		d.query(t, `DROP TABLE anew; CREATE TABLE anew (k text PRIMARY KEY, n int)`)
		rig.Finish(d.sink(rig, "anew"))
		require.Equal(t, []string{"3"}, d.query(t, `SELECT n FROM anew`), "a table made anew is filled again")
		d.query(t, `CREATE TABLE copied AS TABLE anew; DROP TABLE anew; ALTER TABLE copied RENAME TO anew`)
		require.Zero(t, rig.Finish(d.sink(rig, "anew")).Records, "a copy is not")
	})

	// The table has no key, so a second write of any record would show.
	for _, moment := range []string{"before_its_transaction", "in_its_transaction"} {
		t.Run("a sink frozen "+moment+" writes nothing when it wakes", func(t *testing.T) {
			rig := newRig(t)
			rig.Partitions = 1
			d.query(t, `CREATE TABLE `+moment+` (n int)`)
			rig.Produce(numbered("a", 1))
			args := []string{"postgres", "--url", d.url, "--table", moment}
			frozen := start(t, sinkCommand(t, rig, append(args, "--instance", "frozen")...), syscall.SIGKILL)
			connecttest.Until(t, "the first commit", func() bool { return rig.Committed("sink") == 1 })

			// A lock holds the sink at its next batch's first write, or at its rows, until it has been frozen.
			locked := map[string]string{"before_its_transaction": "millrace_offsets", "in_its_transaction": moment}[moment]
			blocker, err := pgx.Connect(t.Context(), d.url)
			require.NoError(t, err)
			_, err = blocker.Exec(t.Context(), "BEGIN; LOCK "+locked)
			require.NoError(t, err)
			rig.Produce(numbered("a", 2))
			connecttest.Until(t, "the sink to block", func() bool { return len(d.query(t, `SELECT 1 FROM pg_locks WHERE NOT granted`)) > 0 })
			require.NoError(t, frozen.cmd.Process.Signal(syscall.SIGSTOP))
			if locked != moment { // the successor's claim comes first
				_, err = blocker.Exec(t.Context(), "UPDATE millrace_offsets SET epoch = epoch + 1")
				require.NoError(t, err)
			}
			_, err = blocker.Exec(t.Context(), "COMMIT")
			require.NoError(t, err)
			require.NoError(t, blocker.Close(t.Context()))

			rig.Produce(numbered("a", 3))
			require.NoError(t, sinkCommand(t, rig, append(args, "--instance", "successor", "--drain")...).Run())
			require.NoError(t, frozen.cmd.Process.Signal(syscall.SIGCONT))
			time.Sleep(500 * time.Millisecond)
			require.Equal(t, []string{"1", "2", "3"}, d.query(t, `SELECT n FROM `+moment+` ORDER BY n`))
			rig.Produce(numbered("a", 4))
			connecttest.Until(t, "the woken sink to take over again", func() bool { return rig.Committed("sink") == 4 })
			require.Equal(t, []string{"1", "2", "3", "4"}, d.query(t, `SELECT n FROM `+moment+` ORDER BY n`))
		})
	}

	t.Run("the table equals the topic after kills", func(t *testing.T) {
		h := newHistory(newRig(t))
		d.query(t, `CREATE TABLE kills (k text PRIMARY KEY, n int); CREATE TABLE audit (n int PRIMARY KEY);
			CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (NEW.n); RETURN NEW; END';
			CREATE TRIGGER audit AFTER INSERT OR UPDATE ON kills FOR EACH ROW EXECUTE FUNCTION audit()`) // a record written twice becomes a dead letter
		h.survive(t, []string{"postgres", "--url", d.url, "--table", "kills"}, d.stop, func() { d.start(t) })
		var want []string
		for key, n := range h.rows {
			want = append(want, fmt.Sprintf("%s=%d", key, n))
		}
		slices.Sort(want)
		require.Equal(t, want, d.query(t, `SELECT k || '=' || n FROM kills ORDER BY 1`))
	})
}
