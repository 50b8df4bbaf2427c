package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams/streamstest"
)

func TestAPauseEndsASession(t *testing.T) {
	d := streamstest.New(t, topology())
	in, out := streamstest.Open(d, hits), streamstest.Open(d, visits)
	at := func(minute int) time.Time { return time.Date(2025, time.January, 15, 9, minute, 0, 0, time.UTC) }

	for _, minute := range []int{0, 35, 30} { // the last joins the first two
		in.SendUnkeyed(Hit{"192.0.2.1", at(minute), 100})
	}
	in.SendBytes("", []byte(`192.0.2.1 - - [15/Jan/2025:09:40:00 +0000] "GET / HTTP/1.1" 200 5 "-" "cut sho`))
	require.Empty(t, out.Values())
	in.SendUnkeyed(Hit{"192.0.2.1", at(90), 100})

	require.Equal(t, []Visit{{"192.0.2.1", at(0), at(35), Traffic{3, 300}}}, out.Values())
	require.Len(t, d.DeadLetters(), 1)
}

func FuzzParseHit(f *testing.F) {
	f.Add([]byte(`2001:db8::1 - ann lee [15/Jan/2025:09:40:00 +0100] "GET /\" HTTP/1.1" 304 - "-" "agent"`))
	f.Add([]byte(`192.0.2.1 - - [15/Jan/2025:09:40:00 +0000] "GET / HTTP/1.1" 200 5`))
	f.Fuzz(func(t *testing.T, line []byte) {
		hit, err := parseHit(line)
		if err != nil {
			return
		}
		written, err := appendHit(nil, hit)
		require.NoError(t, err)
		again, err := parseHit(written)
		require.NoError(t, err)
		require.Equal(t, []any{hit.Client, hit.At.Unix(), hit.Bytes}, []any{again.Client, again.At.Unix(), again.Bytes})
	})
}
