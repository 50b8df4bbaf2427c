package records_test

import (
	"encoding/binary"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/serde/transcode"
)

func TestBigEndianCountsDoNotEachAskTheRegistry(t *testing.T) {
	server, requests := schema.InMemory(), 0
	defer server.Close()
	registry, err := serde.NewRegistry(serde.RegistryConfig{AutoRegister: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests++
		server.ServeHTTP(w, r)
	})})
	require.NoError(t, err)
	viewer := records.NewViewer(t.Context(), registry, "t", transcode.Plain)
	for n := range uint64(100) {
		require.Equal(t, "base64", viewer.View(&kgo.Record{Value: binary.BigEndian.AppendUint64(nil, n)}).ValueEncoding)
	}
	require.Equal(t, 1, requests)

	framed, err := avro.Of[int]().Codec(serde.Site{Topic: "t", Registry: registry}).Append(nil, 7)
	require.NoError(t, err)
	require.Equal(t, "7", string(viewer.View(&kgo.Record{Value: framed}).Value))
}
