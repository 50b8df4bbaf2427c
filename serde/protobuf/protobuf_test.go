package protobuf_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/protobuf"
	"github.com/millrace-io/millrace/serde/transcode"
)

func TestGeneratedMessagesRoundTrip(t *testing.T) {
	site := serde.Site{Topic: "t", Registry: schematest.Registry(t)}
	for _, options := range []serde.SchemaOptions{{}, {UseLatest: true}} {
		codec := protobuf.Of[*apipb.Method]().With(options).Codec(site)
		data, err := codec.Append(nil, &apipb.Method{Name: "a"})
		require.NoError(t, err)
		require.Equal(t, "\x00\x00\x00\x00\x01\x02\x02\x0a\x01a", string(data), "it is the second message of its file")
		back, err := codec.Decode(data)
		require.NoError(t, err)
		require.True(t, proto.Equal(&apipb.Method{Name: "a"}, back))

		_, err = codec.Append(nil, nil)
		require.ErrorIs(t, err, serde.ErrNull)
		back, err = codec.Decode(nil)
		require.NoError(t, err)
		require.Nil(t, back)
	}
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	site := serde.Site{Topic: "t", Registry: schematest.Registry(t)}
	data, err := protobuf.Of[*timestamppb.Timestamp]().Codec(site).Append(nil, &timestamppb.Timestamp{})
	require.NoError(t, err)
	require.Equal(t, "\x00\x00\x00\x00\x01\x00", string(data))
	durations := protobuf.Of[*durationpb.Duration]().Codec(site)
	_, err = durations.Decode(data)
	require.ErrorContains(t, err, "is a google.protobuf.Timestamp")

	site.Topic = "other"
	schema := &serde.Schema{Type: serde.Protobuf, Text: `syntax = "proto3"; message Duration { string seconds = 1; }`}
	data, err = transcode.NewEncoder(site, transcode.Plain, transcode.Target{Schema: schema}).AppendRecord(nil, []byte(`{"seconds":"5"}`))
	require.NoError(t, err)
	_, err = durations.Decode(data)
	require.ErrorContains(t, err, "Duration.seconds")
}
