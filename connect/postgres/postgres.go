// Package postgres keeps a PostgreSQL table equal to a topic, exactly once.
//
// Rows, offsets and dead letters are written in one transaction. The offsets are in the table millrace_offsets and the
// dead letters in millrace_dead_letters, which are created in the schema of the target.
package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-io/millrace/connect"
)

// A Config says where rows go.
type Config struct {
	// URL is a connection string in either of libpq's forms. The PG variables of the environment fill in what it lacks.
	URL string
	// Table must exist, and is spelled as in SQL: orders, or shop."Orders".
	Table string
	// Key names the columns of a unique index that identify a row. The default is the primary key. In a table that has
	// none, every record is a row of its own.
	Key []string
	// Columns limits the columns that are written, beside the key. The default is all.
	Columns []string
	connect.Objects
	// Name is the connector's name. The default comes from the topic and the table.
	Name string
}

// Sink returns a connector that writes a topic of JSON or registry-framed objects to a table.
//
// A field goes to the column of its name, in which case and underscores need not agree. A record replaces its row, so
// a column that it lacks takes its default. Key columns that it lacks come from the record's key, and a null value
// deletes the row of that key.
func Sink(topic string, config Config) connect.Connector {
	name := cmp.Or(config.Name, connect.NameOf("postgres", topic, config.Table))
	return connect.NewSink(name, topic, &sink{Config: config}, &config.Objects)
}

const (
	connectTimeout = 10 * time.Second
	// silenceTimeout ends the wait for a server that has vanished without closing the connection.
	silenceTimeout = 5 * time.Minute
)

type sink struct {
	Config
	conn    *pgx.Conn
	table   *table
	ledger  *ledger
	encoder *encoder
	silence *time.Timer // ends a batch
}

func (s *sink) Open(ctx context.Context, in connect.Input) error {
	config, err := pgx.ParseConfig(s.URL)
	if err != nil {
		return errors.New("the database's address must be such as postgres://user@host/database, and the files it names must exist") // not shown: it may hold a password
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "millrace")
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["timezone"] = "UTC"
	if s.conn, err = pgx.ConnectConfig(ctx, config); err != nil {
		return classify(err)
	}
	if err = s.prepare(ctx, in); err != nil {
		s.Close()
	}
	return err
}

func (s *sink) prepare(ctx context.Context, in connect.Input) (err error) {
	if s.table, err = describe(ctx, s.conn, s.Config); err != nil {
		return err
	}
	s.ledger, s.encoder = newLedger(s.conn, s.table, in), newEncoder(s.table, in.Env.Logger)
	if err := s.ledger.create(ctx); err != nil {
		return classify(fmt.Errorf("create the tables for offsets and dead letters: %w", err))
	}
	if err := s.ledger.adopt(ctx); err != nil {
		return classify(fmt.Errorf("read the offsets: %w", err))
	}
	// The fence relies on an UPDATE testing its condition again.
	_, err = s.conn.Exec(ctx, `SET default_transaction_isolation = 'read committed'; SET jit = off; SET work_mem = '64MB'; SET temp_buffers = '64MB';`+s.table.createStage())
	return classify(err)
}

func (s *sink) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.conn.Close(ctx) // what is not committed is rolled back
}

func (s *sink) Claim(ctx context.Context, partition int32, reported int64) (int64, []connect.Rejection, error) {
	return s.ledger.claim(ctx, partition, reported)
}

func (s *sink) Write(ctx context.Context, batch *connect.Batch) error {
	rows := s.encoder.encode(batch)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.silence = time.AfterFunc(silenceTimeout, cancel)
	defer s.silence.Stop()
	// After any error the connection is closed, and the next one asks the ledger what was committed.
	if _, err := s.conn.Exec(ctx, "BEGIN; SET CONSTRAINTS ALL IMMEDIATE"); err != nil {
		return classify(err)
	}
	if err := s.ledger.advance(ctx, batch.Next); err != nil {
		return classify(err)
	}
	if err := s.table.checkSame(ctx, s.conn); err != nil { // or a dropped column would stop the sink
		return classify(err)
	}
	if err := s.apply(ctx, batch, rows); err != nil {
		return classify(fmt.Errorf("write to %s: %w", s.Table, err))
	}
	if err := s.ledger.reject(ctx, batch.Rejections()); err != nil {
		return classify(err)
	}
	if err := s.table.checkSame(ctx, s.conn); err != nil { // again, now that writing the rows has locked it
		return classify(err)
	}
	_, err := s.conn.Exec(ctx, "COMMIT")
	return classify(err)
}

// apply copies rows to the stage, where a type may refuse one, and merges them, where a constraint may.
func (s *sink) apply(ctx context.Context, batch *connect.Batch, rows []row) error {
	const save, release = "SAVEPOINT rows; ", "; RELEASE rows"
	staged, err := s.sift(ctx, batch, rows, func(part []row) error {
		_, err := s.conn.PgConn().CopyFrom(ctx, s.encoder.reader(part), save+"COPY "+stage+" FROM STDIN"+release)
		return err
	})
	if err != nil {
		return err
	}
	indexed := false
	_, err = s.sift(ctx, batch, staged, func(part []row) error {
		prepare, source := "", stage
		if len(part) < len(staged) {
			source = stagePart(part)
			if !indexed {
				prepare, indexed = indexStage+"; ", true
			}
		}
		_, err := s.conn.Exec(ctx, prepare+save+s.table.merge(source, part)+release)
		return err
	})
	if err == nil && indexed {
		_, err = s.conn.Exec(ctx, unindexStage)
	}
	return err
}

// sift returns the rows that write takes. Where the server refuses one, it halves them until it has found which.
func (s *sink) sift(ctx context.Context, batch *connect.Batch, rows []row, write func([]row) error) (taken []row, err error) {
	if len(rows) == 0 {
		return nil, nil
	}
	s.silence.Reset(silenceTimeout)
	err = write(rows)
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !faultOfRow(refusal.Code) {
		return rows, err
	}
	if _, err := s.conn.Exec(ctx, "ROLLBACK TO rows; RELEASE rows"); err != nil {
		return nil, err
	}
	if len(rows) == 1 {
		_, column, _ := strings.Cut(refusal.Where, "COPY millrace_stage, line 1")
		batch.Reject(rows[0].message, fmt.Errorf("%w%s", refusal, column))
		return nil, nil
	}
	for _, half := range [][]row{rows[:len(rows)/2], rows[len(rows)/2:]} {
		if half, err = s.sift(ctx, batch, half, write); err != nil {
			return nil, err
		}
		taken = append(taken, half...)
	}
	return taken, nil
}

// faultOfRow reports whether an SQLSTATE means bad data, a broken constraint, a value over a limit, or a trigger's refusal.
func faultOfRow(code string) bool {
	return strings.HasPrefix(code, "22") || strings.HasPrefix(code, "23") || strings.HasPrefix(code, "54") || code == "P0001"
}

// classify marks what time may mend: the connection, a deadlock, a shortage, a restart, or a standby not yet promoted.
func classify(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		for _, passing := range []string{"08", "25", "40", "53", "55P03", "57", "58"} {
			if strings.HasPrefix(refusal.Code, passing) {
				return connect.Retry(err)
			}
		}
		return err
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return err
	}
	return connect.Retry(err)
}
