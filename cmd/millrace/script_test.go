package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/internal/shoptest"
	"github.com/millrace-io/millrace/schema"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"millrace": main, "shop": shoptest.Main})
}

// TestScripts runs testdata/script, each file on a broker and a registry of its own. With KAFKA_BROKER they share that
// cluster instead, so each uses names of its own.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", "script"),
		Setup: func(env *testscript.Env) error {
			address := os.Getenv("KAFKA_BROKER")
			if address == "" {
				b, err := broker.Start(broker.Config{Dir: filepath.Join(env.WorkDir, ".broker"), Logger: slog.New(slog.DiscardHandler)})
				if err != nil {
					return err
				}
				env.Defer(func() { _ = b.Close() })
				address = b.Addr()
			}
			registry := httptest.NewServer(schema.InMemory())
			env.Defer(registry.Close)
			silent, err := hangingUp()
			if err != nil {
				return err
			}
			env.Defer(func() { silent.Close() })
			env.Setenv("MILLRACE_BROKERS", address)
			env.Setenv("REGISTRY", registry.URL)
			env.Setenv("NO_BROKER", silent.Addr().String())
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": scriptStatus, "bytes": scriptBytes, "await": scriptAwait},
	})
}

// hangingUp listens, and closes every connection.
func hangingUp() (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				conn.Close()
			}
		}()
	}
	return listener, err
}

// status CODE COMMAND... runs a command that must exit with that code.
func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); fmt.Sprint(err) != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// bytes FILE TEXT writes text with Go's escapes.
func scriptBytes(ts *testscript.TestScript, _ bool, args []string) {
	text, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
}

// await PATTERN COMMAND... runs a command until its output matches.
func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && regexp.MustCompile("(?m)"+args[0]).MatchString(ts.ReadFile("stdout")) {
			return
		}
	}
	ts.Fatalf("%v never printed %s", args[1:], args[0])
}
