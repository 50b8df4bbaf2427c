package jsonschema_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/serde/jsonschema"
)

type item struct {
	Price int `json:"price"`
}

func TestWritesAreValidated(t *testing.T) {
	site := serde.Site{Topic: "t", Registry: schematest.Registry(t)}
	items := jsonschema.FromSchema[*item](`{"title":"Item","properties":{"price":{"$ref":"price.json"}}}`,
		jsonschema.Reference{Name: "price.json", Subject: "price", Schema: `{"type":"integer","minimum":0}`},
	).With(serde.SchemaOptions{Subject: serde.RecordName})
	codec := items.Codec(site)
	data, err := codec.Append(nil, &item{5})
	require.NoError(t, err)
	require.Equal(t, "\x00\x00\x00\x00\x02"+`{"price":5}`, string(data))
	back, err := codec.Decode(data)
	require.NoError(t, err)
	require.Equal(t, &item{5}, back)
	subjects, err := site.Registry.Client().Subjects(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"Item", "price"}, subjects)

	dst, err := codec.Append([]byte("x"), &item{-1})
	require.ErrorContains(t, err, "/price")
	require.NotErrorIs(t, err, serde.ErrSetup)
	require.Equal(t, "x", string(dst))
	_, err = items.Unchecked().Codec(site).Append(nil, &item{-1})
	require.NoError(t, err)
	_, err = codec.Append(nil, nil)
	require.ErrorIs(t, err, serde.ErrNull)

	other, err := avro.Of[string]().Codec(site).Append(nil, "")
	require.NoError(t, err)
	_, err = codec.Decode(other)
	require.ErrorContains(t, err, "the schema is AVRO")
	_, err = jsonschema.FromSchema[item](`{"type":"thing"}`).Codec(site).Append(nil, item{})
	require.ErrorIs(t, err, serde.ErrSetup)
}
