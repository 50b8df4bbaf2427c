package kafka

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnAddressWithASchemeIsRefused(t *testing.T) {
	_, err := Cluster{Brokers: []string{"SASL_SSL://user:secret@broker.invalid:9092"}}.NewClient()
	require.ErrorContains(t, err, `host:port, without "SASL_SSL://"`)
	require.NotContains(t, err.Error(), "secret")
}
