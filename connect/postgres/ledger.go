package postgres

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-io/millrace/connect"
)

const (
	ledgerFormat = 1
	// claimPatience is how long a claim waits for the last owner's transaction before it ends that session.
	claimPatience    = "3s"
	lockNotAvailable = "55P03"
)

// A ledger is a sink's offsets and dead letters. Each claim raises a partition's epoch, which fences earlier owners.
type ledger struct {
	conn                     *pgx.Conn
	offsets, letters, target string // quoted table names
	in                       connect.Input
	epochs                   map[int32]int64
}

func newLedger(conn *pgx.Conn, t *table, in connect.Input) *ledger {
	return &ledger{conn: conn, target: t.name, in: in, epochs: map[int32]int64{},
		offsets: pgx.Identifier{t.schema, "millrace_offsets"}.Sanitize(), letters: pgx.Identifier{t.schema, "millrace_dead_letters"}.Sanitize()}
}

func (l *ledger) create(ctx context.Context) error {
	var exist bool // asked first, since even IF NOT EXISTS takes the right to create
	err := l.conn.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL AND to_regclass($2) IS NOT NULL", l.offsets, l.letters).Scan(&exist)
	if err != nil || exist {
		return err
	}
	_, err = l.conn.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('millrace_offsets'));
		CREATE TABLE IF NOT EXISTS `+l.offsets+` (sink text, topic text, partition int, format int NOT NULL,
			topic_id text NOT NULL, target regclass NOT NULL, next_offset bigint NOT NULL, epoch bigint NOT NULL, PRIMARY KEY (sink, topic, partition));
		CREATE TABLE IF NOT EXISTS `+l.letters+` (sink text NOT NULL, topic text NOT NULL, topic_id text NOT NULL, partition int NOT NULL,
			record_offset bigint NOT NULL, record_time timestamptz NOT NULL, key bytea, value bytea, headers bytea, cause text NOT NULL,
			PRIMARY KEY (sink, topic, topic_id, partition, record_offset))`)
	return err
}

// adopt deals with a target that has replaced the table which the offsets are about. An empty one is written from the
// start. One with rows is taken to be a copy, and goes on.
func (l *ledger) adopt(ctx context.Context) error {
	const replaced = ` WHERE (sink, topic) = ($1, $2) AND target <> $3::text::regclass`
	_, err := l.conn.Exec(ctx, `DELETE FROM `+l.offsets+replaced+` AND NOT EXISTS (SELECT FROM `+l.target+`)`, l.in.Sink, l.in.Topic, l.target)
	if err == nil {
		_, err = l.conn.Exec(ctx, `UPDATE `+l.offsets+` SET target = $3::text::regclass`+replaced, l.in.Sink, l.in.Topic, l.target)
	}
	return err
}

func (l *ledger) topicID() string { return hex.EncodeToString(l.in.TopicID[:]) }

func (l *ledger) claim(ctx context.Context, partition int32, reported int64) (int64, []connect.Rejection, error) {
	var format int
	var topicID string
	var next, epoch int64
	err := pgx.BeginFunc(ctx, l.conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL lock_timeout = '"+claimPatience+"'"); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `INSERT INTO `+l.offsets+` AS o VALUES ($1, $2, $3, $4, $5, $6::text::regclass, -1, txid_current())
			ON CONFLICT (sink, topic, partition) DO UPDATE SET epoch = greatest(o.epoch + 1, excluded.epoch)
			RETURNING format, topic_id, next_offset, epoch`,
			l.in.Sink, l.in.Topic, partition, ledgerFormat, l.topicID(), l.target).Scan(&format, &topicID, &next, &epoch)
	})
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == lockNotAvailable {
		// A frozen owner holds the row. No timeout of its own would end it in the middle of a COPY.
		_, ending := l.conn.Exec(ctx, `SELECT pg_terminate_backend(a.pid) FROM pg_stat_activity a JOIN `+l.offsets+` o ON a.backend_xid = o.xmax
			WHERE (o.sink, o.topic, o.partition) = ($1, $2, $3) AND a.application_name = current_setting('application_name')`, l.in.Sink, l.in.Topic, partition)
		return 0, nil, connect.Retry(errors.Join(fmt.Errorf("the last owner of partition %d still has a transaction open", partition), ending))
	}
	switch {
	case err != nil:
		return 0, nil, classify(fmt.Errorf("claim partition %d: %w", partition, err))
	case format != ledgerFormat:
		return 0, nil, fmt.Errorf("%s was written by another version of Millrace", l.offsets)
	case topicID != l.topicID():
		return 0, nil, fmt.Errorf("the topic %q has been deleted and made anew, so the stored offsets do not apply; to write the new one from its start, "+
			"run: DELETE FROM %s WHERE sink = '%s'", l.in.Topic, l.offsets, l.in.Sink)
	}
	l.epochs[partition] = epoch
	rows, _ := l.conn.Query(ctx, `SELECT record_offset, record_time, key, value, headers, cause FROM `+l.letters+`
		WHERE (sink, topic, topic_id, partition) = ($1, $2, $3, $4) AND record_offset >= $5 AND record_offset < $6 ORDER BY record_offset`,
		l.in.Sink, l.in.Topic, topicID, partition, reported, next)
	unreported, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r connect.Rejection, err error) {
		var headers []byte
		r.Partition = partition
		if err = row.Scan(&r.Offset, &r.Time, &r.Key, &r.Value, &headers, &r.Cause); err == nil && headers != nil {
			err = json.Unmarshal(headers, &r.Headers)
		}
		return r, err
	})
	return next, unreported, classify(err)
}

// advance is a transaction's first step: it moves the offsets and locks them, or finds that the sink is fenced.
func (l *ledger) advance(ctx context.Context, next map[int32]int64) error {
	var updates pgx.Batch
	for _, partition := range slices.Sorted(maps.Keys(next)) {
		updates.Queue(`UPDATE `+l.offsets+` SET next_offset = $5 WHERE (sink, topic, partition, epoch) = ($1, $2, $3, $4)`,
			l.in.Sink, l.in.Topic, partition, l.epochs[partition], next[partition]).Exec(func(tag pgconn.CommandTag) error {
			if tag.RowsAffected() == 0 {
				return fmt.Errorf("another copy has taken partition %d over", partition)
			}
			return nil
		})
	}
	return l.conn.SendBatch(ctx, &updates).Close()
}

func (l *ledger) reject(ctx context.Context, rejections []connect.Rejection) error {
	if len(rejections) == 0 {
		return nil
	}
	var inserts pgx.Batch
	for _, r := range rejections {
		var headers []byte
		if len(r.Headers) > 0 {
			headers, _ = json.Marshal(r.Headers)
		}
		cause := strings.ToValidUTF8(strings.ReplaceAll(r.Cause, "\x00", `\0`), "\ufffd")
		inserts.Queue(`INSERT INTO `+l.letters+` VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING`,
			l.in.Sink, l.in.Topic, l.topicID(), r.Partition, r.Offset, r.Time, r.Key, r.Value, headers, cause)
	}
	return l.conn.SendBatch(ctx, &inserts).Close()
}
