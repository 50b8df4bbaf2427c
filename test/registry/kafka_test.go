//go:build external

package registry_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
)

func TestOnApacheKafka(t *testing.T) {
	kafka := environment(t, "KAFKA_BROKER")
	patient := sr.HTTPClient(&http.Client{Timeout: time.Minute})

	t.Run("two registries share a topic", func(t *testing.T) {
		topic := rand.Text()
		clients := []*sr.Client{must(sr.NewClient(patient, sr.URLs(serve(t, kafka, topic)))), must(sr.NewClient(patient, sr.URLs(serve(t, kafka, topic))))}
		const each = 15
		var writers sync.WaitGroup
		for w, client := range clients {
			writers.Go(func() {
				for i := range each {
					text := record(fmt.Sprintf(`{"name":"f%d_%d","type":"int","default":0}`, w, i))
					id, err := client.RegisterSchema(t.Context(), "s", sr.Schema{Schema: text}, -1, -1)
					assert.NoError(t, err)
					seen, err := clients[1-w].SchemaTextByID(t.Context(), id)
					assert.NoError(t, err)
					assert.Equal(t, text, seen)
				}
			})
		}
		writers.Wait()
		all := must(must(sr.NewClient(sr.URLs(serve(t, kafka, topic)))).Schemas(t.Context(), "s"))
		require.Len(t, all, 2*each)
		for i, v := range all {
			require.Equal(t, i+1, v.ID)
		}
	})
	t.Run("franz-go", func(t *testing.T) { useFranzGo(t, serve(t, kafka, rand.Text())) })
	t.Run("python", func(t *testing.T) { usePython(t, serve(t, kafka, rand.Text())) })
}
