package debezium_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/connect/debezium"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
)

type customer struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
}

func TestRow(t *testing.T) {
	rows, want := debezium.Row[customer]().Codec(serde.Site{}), customer{7, "Zoë"}
	encoded, err := rows.Append(nil, want)
	require.NoError(t, err)
	for _, change := range []string{
		string(encoded),
		`{"before":null,"after":{"id":7,"name":"Zoë"},"source":{"table":"customers"},"op":"c","ts_ms":1}`,
		`{"schema":{"type":"struct"},"payload":{"before":{"id":7,"name":"Z"},"after":{"id":7,"name":"Zoë"},"op":"u"}}`,
	} {
		got, err := rows.Decode([]byte(change))
		require.NoError(t, err, change)
		require.Equal(t, want, got)
	}
	for _, deletion := range [][]byte{nil, []byte(`{"before":{"id":7},"after":null,"op":"d"}`), []byte(`{"schema":null,"payload":null}`)} {
		_, err := rows.Decode(deletion)
		require.ErrorIs(t, err, serde.ErrNull)
	}
	for bad, cause := range map[string]string{
		`{"id":7}`: "no Debezium envelope", `{"id":7,"payload":null}`: "no Debezium envelope", `{"id":7,"payload":"text"}`: "no Debezium envelope",
		`{"op":"t"}`: "truncation", `{"op":"u","after":null}`: "no row", `{"op":`: "not valid JSON", `{"op":"c","after":{"id":"x"}}`: "cannot unmarshal",
	} {
		_, err := rows.Decode([]byte(bad))
		require.ErrorContains(t, err, cause)
	}
}

func TestAPlaceholderNeverPassesForAValue(t *testing.T) {
	const placeholder = `"__debezium_unavailable_value"`
	rows := debezium.Row[customer]().Codec(serde.Site{})
	_, err := rows.Decode([]byte(`{"op":"u","before":null,"after":{"id":7,"name":` + placeholder + `}}`))
	require.ErrorContains(t, err, "REPLICA IDENTITY FULL")
	_, err = rows.Decode([]byte(`{"op":"u","before":null,"after":{"id":7,"notes":` + placeholder + `}}`))
	require.NoError(t, err, "in a column that is not read")
	_, err = rows.Decode([]byte(`{"op":"u","before":{"id":7,"name":"Z"},"after":{"id":7,"name":` + placeholder + `}}`))
	require.NoError(t, err, "typed by somebody")
}

func TestKey(t *testing.T) {
	type key struct {
		ID int64 `json:"id"`
	}
	keys := debezium.Key[key]().Codec(serde.Site{Key: true})
	for _, encoded := range []string{`{"id":7}`, `{"schema":{"type":"struct"},"payload":{"id":7}}`} {
		got, err := keys.Decode([]byte(encoded))
		require.NoError(t, err)
		require.Equal(t, key{7}, got)
	}
}

func TestAvroEnvelope(t *testing.T) {
	type Envelope struct {
		After *customer `json:"after"`
		Op    string    `json:"op"`
	}
	registry, err := serde.NewRegistry(serde.RegistryConfig{Handler: schema.InMemory(), AutoRegister: true})
	require.NoError(t, err)
	site := serde.Site{Topic: "customers", Registry: registry}
	encoded, err := avro.Of[Envelope]().Codec(site).Append(nil, Envelope{&customer{7, "Zoë"}, "c"})
	require.NoError(t, err)
	got, err := debezium.Row[customer]().Codec(site).Decode(encoded)
	require.NoError(t, err)
	require.Equal(t, customer{7, "Zoë"}, got)
}
