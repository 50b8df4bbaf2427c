package serde_test

import (
	"bytes"
	"context"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/schema"
	"github.com/millrace-io/millrace/schema/schematest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
)

// A front stands before a registry, counts its requests, and fails them while it has a status.
type front struct {
	registry         http.Handler
	requests, status atomic.Int64
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.requests.Add(1)
	if status := f.status.Load(); status != 0 {
		http.Error(w, "not now", int(status))
		return
	}
	f.registry.ServeHTTP(w, r)
}

func connect(t *testing.T, config serde.RegistryConfig) serde.Site {
	registry, err := serde.NewRegistry(config)
	require.NoError(t, err)
	return serde.Site{Context: t.Context(), Topic: "t", Registry: registry}
}

type user struct{ Name string }

func written[T any](t *testing.T, site serde.Site, s serde.Serde[T], v T) []byte {
	t.Helper()
	data, err := s.Codec(site).Append(nil, v)
	require.NoError(t, err)
	return data
}

func TestCodecsWaitForTheRegistryAndShareOneRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &front{registry: schema.InMemory()}
		users := avro.Of[user]()
		data := written(t, connect(t, serde.RegistryConfig{Handler: f, AutoRegister: true}), users, user{"Ada"})
		var logged bytes.Buffer
		site := connect(t, serde.RegistryConfig{Handler: f, Logger: slog.New(slog.NewTextHandler(&logged, nil))})

		f.status.Store(http.StatusServiceUnavailable)
		impatient := site
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		impatient.Context = ctx
		var codecs sync.WaitGroup
		codecs.Go(func() {
			_, err := users.Codec(impatient).Decode(data)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NotErrorIs(t, err, serde.ErrSetup)
		})
		synctest.Wait() // it is the one that asks, and its giving up must not fail the others
		for range 100 {
			codecs.Go(func() {
				v, err := users.Codec(site).Decode(data)
				assert.NoError(t, err)
				assert.Equal(t, user{"Ada"}, v)
			})
		}
		time.Sleep(20 * time.Second)
		synctest.Wait()
		f.requests.Store(0)
		f.status.Store(0)
		codecs.Wait()
		require.EqualValues(t, 1, f.requests.Load())
		require.Equal(t, 1, strings.Count(logged.String(), "out of reach"))
		require.Contains(t, logged.String(), "answers again")
	})
}

func TestRefusalsAreSetupErrorsAndAreNotRemembered(t *testing.T) {
	f := &front{registry: schema.InMemory()}
	data := written(t, connect(t, serde.RegistryConfig{Handler: f, AutoRegister: true}), avro.Of[user](), user{})
	codec := avro.Of[user]().Codec(connect(t, serde.RegistryConfig{Handler: f}))
	for status, want := range map[int64]string{401: "credentials", 403: "credentials", 404: "not as a schema registry", 200: "not a schema registry"} {
		f.status.Store(status)
		_, err := codec.Decode(data)
		require.ErrorIs(t, err, serde.ErrSetup)
		require.ErrorContains(t, err, want)
	}
	f.status.Store(0)
	_, err := codec.Decode(data)
	require.NoError(t, err)
}

func TestOnlyInternalTopicsRegisterUnasked(t *testing.T) {
	site := connect(t, serde.RegistryConfig{Handler: schema.InMemory()})
	users := avro.Of[user]()
	codec := users.Codec(site)
	_, err := codec.Append(nil, user{})
	require.ErrorIs(t, err, serde.ErrSetup)
	require.ErrorContains(t, err, "--auto-register")

	changelog := site
	changelog.Topic, changelog.Internal = "app-changelog", true
	written(t, changelog, users.With(serde.SchemaOptions{UseLatest: true, Subject: serde.RecordName}), user{})
	own, err := users.Schema()
	require.NoError(t, err)
	_, err = site.Registry.Register(t.Context(), "t-value", own, false)
	require.NoError(t, err)
	_, err = codec.Append(nil, user{})
	require.NoError(t, err)
}

func TestSubjectStrategies(t *testing.T) {
	site := serde.Site{Topic: "t", Key: true, Registry: schematest.Registry(t)}
	for _, strategy := range []serde.SubjectStrategy{nil, serde.RecordName, serde.TopicRecordName} {
		written(t, site, avro.Named[user]("a.User").With(serde.SchemaOptions{Subject: strategy}), user{})
	}
	subjects, err := site.Registry.Client().Subjects(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"a.User", "t-a.User", "t-key"}, subjects)
	_, err = avro.Of[string]().With(serde.SchemaOptions{Subject: serde.TopicRecordName}).Codec(site).Append(nil, "")
	require.ErrorIs(t, err, serde.ErrSetup)
}

func TestWritingWithTheRegistrysSchema(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := serde.Site{Topic: "t", Registry: schematest.Registry(t)}
		register := func(fields string) {
			text := `{"type":"record","name":"U","fields":[` + fields + `]}`
			_, err := site.Registry.Register(t.Context(), "t-value", &serde.Schema{Type: serde.Avro, Text: text}, false)
			require.NoError(t, err)
		}
		codec := avro.Of[user]().With(serde.SchemaOptions{UseLatest: true}).Codec(site)
		_, err := codec.Append(nil, user{})
		require.ErrorIs(t, err, serde.ErrSetup)

		register(`{"name":"name","type":"string"}`)
		data, err := codec.Append(nil, user{"A"})
		require.NoError(t, err)
		require.Equal(t, "\x00\x00\x00\x00\x01\x02A", string(data))
		register(`{"name":"name","type":["null","string"]}`)
		time.Sleep(time.Minute + time.Second)
		data, err = codec.Append(nil, user{"A"})
		require.NoError(t, err)
		require.Equal(t, "\x00\x00\x00\x00\x02\x02\x02A", string(data))

		require.Equal(t, "\x00\x00\x00\x00\x01\x02A", string(written(t, site, avro.Of[user]().With(serde.SchemaOptions{UseID: 1}), user{"A"})))
		_, err = avro.Of[user]().With(serde.SchemaOptions{UseID: 9}).Codec(site).Append(nil, user{})
		require.ErrorIs(t, err, serde.ErrSetup)
	})
}

type headers map[string][]byte

func (h headers) Header(name string) []byte           { return h[name] }
func (h headers) SetHeader(name string, value []byte) { h[name] = value }

func TestEitherIDInEitherPlace(t *testing.T) {
	h := headers{}
	site := serde.Site{Topic: "t", Headers: h, Registry: schematest.Registry(t)}
	users := avro.Of[user]()
	prefix := written(t, site, users, user{"A"})[:5]
	require.Empty(t, h)
	payload := written(t, site, users.With(serde.SchemaOptions{IDInHeader: true}), user{"A"})
	require.Equal(t, "\x02A", string(payload))
	guid := h[serde.ValueSchemaHeader]
	require.Len(t, guid, 17)

	codec := users.Codec(site)
	for _, record := range [][2][]byte{{guid, payload}, {prefix, payload}, {nil, slices.Concat(guid, payload)}, {nil, slices.Concat(prefix, payload)}} {
		h[serde.ValueSchemaHeader] = record[0]
		v, err := codec.Decode(record[1])
		require.NoError(t, err)
		require.Equal(t, user{"A"}, v)
	}
}

func TestTLSAndCredentials(t *testing.T) {
	registry := schema.InMemory()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); name+":"+password != "ada:secret" && r.Header.Get("Authorization") != "Bearer secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	inURL := strings.Replace(server.URL, "://", "://ada:secret@", 1)
	try := func(config serde.RegistryConfig) error {
		config.AutoRegister = true
		_, err := avro.Of[user]().Codec(connect(t, config)).Append(nil, user{})
		return err
	}
	require.NoError(t, try(serde.RegistryConfig{URL: server.URL, CAFile: ca, User: "ada", Password: "secret"}))
	require.NoError(t, try(serde.RegistryConfig{URL: server.URL, CAFile: ca, Token: "secret"}))
	require.NoError(t, try(serde.RegistryConfig{URL: inURL, CAFile: ca}))
	require.ErrorIs(t, try(serde.RegistryConfig{URL: server.URL, CAFile: ca}), serde.ErrSetup)
	untrusted := try(serde.RegistryConfig{URL: inURL})
	require.ErrorIs(t, untrusted, serde.ErrSetup)
	require.NotContains(t, untrusted.Error(), "secret")
}

func TestFlagsOverrideTheEnvironmentAndShowNoSecret(t *testing.T) {
	t.Setenv("MILLRACE_REGISTRY", "https://ada:secret@localhost")
	t.Setenv("MILLRACE_REGISTRY_USER", "ada")
	t.Setenv("MILLRACE_REGISTRY_PASSWORD", "secret")
	var config serde.RegistryConfig
	var help strings.Builder
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(&help)
	config.AddFlags(flags)
	require.NoError(t, flags.Parse([]string{"--registry-user", "bo", "--auto-register"}))
	require.Equal(t, serde.RegistryConfig{URL: "https://ada:secret@localhost", User: "bo", Password: "secret", AutoRegister: true}, config)
	flags.PrintDefaults()
	require.NotContains(t, help.String()+fmt.Sprintf("%v %#v", config, config), "secret")
}
