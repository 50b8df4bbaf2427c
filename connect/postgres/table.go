package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// stage is a temporary table that rows are copied to and merged from. It has a row's place in the batch, whether it is
// a delete, each column, and after each column that has a default, whether the record lacks it.
const stage = "pg_temp.millrace_stage"

// The stage has an index only while it is merged in parts.
const (
	indexStage   = "CREATE INDEX millrace_places ON " + stage + " (millrace_place)"
	unindexStage = "DROP INDEX pg_temp.millrace_places"
)

func stagePart(rows []row) string {
	return fmt.Sprintf("(SELECT * FROM %s WHERE millrace_place BETWEEN %d AND %d)", stage, rows[0].place, rows[len(rows)-1].place)
}

type table struct {
	name, schema string // name is quoted and qualified
	oid          uint32
	revision     string
	columns      []column
	keyed        bool
}

type column struct {
	Name, Type string
	Default    string // an expression, or empty
	Generated  bool   // the server always computes it
	Kind       kind
	Element    kind // of an array
	Primary    bool // part of the key
}

// A kind is how JSON becomes a column's text.
type kind string

const (
	jsonKind  kind = "json"
	bytesKind kind = "bytes"
	arrayKind kind = "array"
)

const describeColumns = `
WITH kinds AS (
	SELECT oid, typelem, typdefault, CASE WHEN typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc) THEN 'json'
		WHEN typoutput = 'byteaout'::regproc THEN 'bytes' WHEN typcategory = 'A' THEN 'array' ELSE '' END AS kind FROM pg_type)
SELECT a.attname::text,
	CASE WHEN 'timestamp'::regtype IN (t.oid, t.typbasetype) THEN 'timestamptz' -- or an offset in the text would be ignored
		WHEN 'timestamp[]'::regtype IN (t.oid, t.typbasetype) THEN 'timestamptz[]'
		WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(a.atttypid, a.atttypmod) END,
	coalesce(pg_get_expr(d.adbin, d.adrelid),
		CASE WHEN a.attidentity <> '' THEN format('nextval(%L)', pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)) END, k.typdefault, ''),
	a.attgenerated <> '' OR a.attidentity = 'a', k.kind, coalesce(e.kind, ''),
	EXISTS (SELECT FROM pg_constraint c WHERE c.conrelid = a.attrelid AND c.contype = 'p' AND a.attnum = ANY (c.conkey))
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN kinds k ON k.oid = t.oid LEFT JOIN kinds e ON e.oid = k.typelem
	LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
WHERE a.attrelid = $1::text::regclass AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`

func describe(ctx context.Context, conn *pgx.Conn, c Config) (*table, error) {
	t := &table{}
	err := conn.QueryRow(ctx, `SELECT format('%I.%I', n.nspname, c.relname), n.nspname::text, c.oid
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)`, c.Table).Scan(&t.name, &t.schema, &t.oid)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("the table %q does not exist: create it, with a column for each field that you want", c.Table)
	} else if err != nil {
		return nil, classify(fmt.Errorf("find the table %q: %w", c.Table, err))
	}
	if t.revision, err = t.currentRevision(ctx, conn); err != nil { // first, so that no change is missed
		return nil, classify(fmt.Errorf("describe %s: %w", t.name, err))
	}
	rows, _ := conn.Query(ctx, describeColumns, t.name)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[column])
	if err != nil {
		return nil, classify(fmt.Errorf("describe %s: %w", t.name, err))
	}
	for _, name := range slices.Concat(c.Key, c.Columns) {
		if !slices.ContainsFunc(all, func(col column) bool { return col.Name == name && !col.Generated }) {
			return nil, fmt.Errorf("%s has no column %q that can be written", t.name, name)
		}
	}
	for _, col := range all {
		if len(c.Key) > 0 {
			col.Primary = slices.Contains(c.Key, col.Name)
		}
		if !col.Generated && (col.Primary || len(c.Columns) == 0 || slices.Contains(c.Columns, col.Name)) {
			t.columns, t.keyed = append(t.columns, col), t.keyed || col.Primary
		}
	}
	if len(t.columns) == 0 {
		return nil, fmt.Errorf("%s has no column that can be written", t.name)
	}
	return t, nil
}

// currentRevision names the transactions that last wrote the table's columns to the catalog.
func (t *table) currentRevision(ctx context.Context, conn *pgx.Conn) (revision string, err error) {
	err = conn.QueryRow(ctx, `SELECT coalesce(string_agg(xmin::text, ' ' ORDER BY attnum), '') FROM pg_attribute
		WHERE attrelid = $1::text::regclass AND attrelid = $2`, t.name, t.oid).Scan(&revision)
	return revision, err
}

// checkSame fails if the columns have changed, or another table has taken the name. That would lack the earlier rows,
// and pass for a copy ever after.
func (t *table) checkSame(ctx context.Context, conn *pgx.Conn) error {
	revision, err := t.currentRevision(ctx, conn)
	if err == nil && revision != t.revision {
		return fmt.Errorf("the table %s has been altered or made anew", t.name)
	}
	return err
}

func (c column) quoted() string { return pgx.Identifier{c.Name}.Sanitize() }

func (t *table) createStage() string {
	definitions := []string{"millrace_place int", "millrace_delete bool"}
	for i, c := range t.columns {
		if definitions = append(definitions, c.quoted()+" "+c.Type); c.Default != "" {
			definitions = append(definitions, fmt.Sprintf("millrace_lacks_%d bool", i))
		}
	}
	return "CREATE TABLE " + stage + " (" + strings.Join(definitions, ", ") + ") ON COMMIT DELETE ROWS"
}

// merge returns the statements that apply rows, which source holds, as if one by one.
func (t *table) merge(source string, rows []row) string {
	var names, values, keys, matches, updates []string
	for i, c := range t.columns {
		name, value := c.quoted(), c.quoted()
		if c.Default != "" {
			value = fmt.Sprintf("CASE WHEN millrace_lacks_%d THEN CAST(%s AS %s) ELSE %s END AS %[4]s", i, c.Default, c.Type, name)
		}
		names, values = append(names, name), append(values, value)
		if c.Primary {
			keys, matches = append(keys, name), append(matches, "t."+name+" = s."+name)
		} else if !strings.HasPrefix(c.Default, "nextval(") { // a row keeps its serial number
			updates = append(updates, name+" = excluded."+name)
		}
	}
	list := func(items []string) string { return strings.Join(items, ", ") }
	insert := fmt.Sprintf("INSERT INTO %s (%s) SELECT", t.name, list(names))
	if !t.keyed {
		return fmt.Sprintf("%s %s FROM %s s", insert, list(values), source)
	}
	var sql strings.Builder
	if slices.ContainsFunc(rows, func(r row) bool { return r.message.Value == nil }) {
		fmt.Fprintf(&sql, "DELETE FROM %s t USING %s s WHERE s.millrace_delete AND %s; ", t.name, source, strings.Join(matches, " AND "))
	}
	// An upsert may touch a row only once, so each key's last record stands for all.
	fmt.Fprintf(&sql, `%s %s FROM (SELECT DISTINCT ON (%s) * FROM (SELECT millrace_place, millrace_delete, %s FROM %s s) staged
		ORDER BY %[3]s, millrace_place DESC) last WHERE NOT millrace_delete ON CONFLICT (%[3]s) DO `, insert, list(names), list(keys), list(values), source)
	if len(updates) == 0 {
		return sql.String() + "NOTHING"
	}
	return sql.String() + "UPDATE SET " + list(updates)
}
