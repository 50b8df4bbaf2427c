// Package schematest gives tests a schema registry.
package schematest

import (
	"testing"

	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/serde"
)

// Registry returns a connection to a new registry in memory, with the real one's rules. Codecs may register schemas.
func Registry(t testing.TB) *serde.Registry {
	t.Helper()
	server := schema.InMemory()
	t.Cleanup(server.Close)
	registry, err := serde.NewRegistry(serde.RegistryConfig{Handler: server, AutoRegister: true})
	if err != nil {
		t.Fatal(err)
	}
	return registry
}
