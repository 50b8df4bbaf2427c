// Package feed holds what the sources of live feeds share: reconnecting, noticing silence, and dropping repeats.
package feed

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/serde"
)

const (
	// MaxEventBytes is far above any feed's events. One too large for a record still becomes a dead letter.
	MaxEventBytes = 16 << 20
	// UserAgent is for feeds that ask who is calling.
	UserAgent = "Millrace (https://github.com/millrace-io/millrace)"
	// maxRateLimitWait bounds how long a server can tell us to stay away.
	maxRateLimitWait = 16 * time.Minute
	// soundAge is how long a connection that brings nothing new must last to count as having worked.
	soundAge = 10 * time.Second
)

// A Connection is one attempt to read a feed.
type Connection struct {
	w       *connect.Writer
	silence *time.Timer
	idle    time.Duration
	opened  time.Time
	lasted  atomic.Bool // it showed life at soundAge or later
	wrote   bool
}

// Follow calls read again and again, with the back-off that feeds ask for, until it fails for good or ctx ends.
// read's context ends when the feed has been silent for idle. A drain reads nothing, as a feed has no end.
func Follow(ctx context.Context, w *connect.Writer, idle time.Duration, read func(context.Context, *Connection) error) error {
	if w.Env().Drain {
		w.Env().Logger.Info("a drain does not read a live feed")
		return nil
	}
	for failures := 0; ; failures++ {
		attempt, cancel := context.WithCancelCause(ctx)
		c := &Connection{w: w, idle: idle, opened: time.Now()}
		c.silence = time.AfterFunc(idle, func() { cancel(fmt.Errorf("the feed has been silent for %s", idle)) })
		err := read(attempt, c)
		c.silence.Stop()
		if attempt.Err() != nil {
			err = context.Cause(attempt)
		}
		cancel(nil)
		if ctx.Err() != nil || isFinal(err) {
			return err
		}
		// Feeds cut connections as a matter of routine. But one that breaks right after its replay would do so again.
		if c.wrote || c.lasted.Load() {
			w.Env().Logger.Info("connecting again", "cause", err)
			failures = -1
			continue
		}
		w.Problem(err)
		if err := kafka.Sleep(ctx, Delay(err, failures)); err != nil {
			return err
		}
	}
}

// Alive notes that the feed has sent something. It may be called from any goroutine.
func (c *Connection) Alive() {
	c.silence.Reset(c.idle)
	if !c.lasted.Load() && time.Since(c.opened) >= soundAge {
		c.lasted.Store(true)
	}
}

// Checkpoint ends an event or a keep-alive. The time that the broker holds it up does not count as silence.
func (c *Connection) Checkpoint() error {
	c.silence.Stop()
	defer c.Alive()
	return Final(c.w.Checkpoint())
}

// Write adds an event that happened at the given time.
func (c *Connection) Write(key string, value []byte, at time.Time) {
	if lag := time.Since(at); lag < -time.Minute || at.Unix() <= 0 { // a broker would refuse it
		at = time.Now()
	} else {
		c.w.SetLag(max(0, lag.Milliseconds()))
	}
	c.wrote = true
	c.w.Write(connect.Record{Key: []byte(key), Value: value, Time: at})
}

// Decoder returns a function that reads an event's JSON, within serde's limit on nesting. Strings refer to the event.
func Decoder[T any]() func([]byte) (T, error) {
	return serde.JSON[T]().Codec(serde.Site{Borrow: true}).Decode
}

// Get opens a stream. Any byte of it counts as a sign of life.
func (c *Connection) Get(ctx context.Context, client *http.Client, url string, header http.Header) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, Final(err)
	}
	req.Header = header
	body, err := Do(client, req)
	return watched{body, c}, err
}

type watched struct {
	io.ReadCloser
	connection *Connection
}

func (w watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if n > 0 {
		w.connection.Alive()
	}
	return n, err
}

// Do returns the body of a successful reply. With nil it uses the default client.
func Do(client *http.Client, req *http.Request) (io.ReadCloser, error) {
	if client == nil {
		client = http.DefaultClient
	}
	if req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return nil, Final(errors.New("the feed's address must start with https:// or http://"))
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, Refusal(resp)
	}
	return resp.Body, nil
}

type refusal struct {
	status int
	text   string
	until  time.Time // zero unless the server says when to come back
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the feed answered %d %s: %q", r.status, http.StatusText(r.status), r.text)
}

// Refusal describes a reply that is not the stream.
func Refusal(resp *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 500))
	r := &refusal{status: resp.StatusCode, text: string(text)}
	if seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		r.until = time.Now().Add(time.Duration(seconds) * time.Second)
	} else if reset, err := strconv.ParseInt(resp.Header.Get("X-Rate-Limit-Reset"), 10, 64); err == nil && resp.Header.Get("X-Rate-Limit-Remaining") == "0" {
		r.until = time.Unix(reset, 0)
	}
	return r
}

// Delay is the wait before the next connection, after err and as many failures before it. The steps are those that X
// prescribes, and are polite enough for the others.
func Delay(err error, failures int) time.Duration {
	r, refused := errors.AsType[*refusal](err)
	step := min(time.Duration(failures+1)*250*time.Millisecond, 16*time.Second)
	switch {
	case !refused:
		return step
	case !r.until.IsZero():
		return min(max(time.Until(r.until), step), maxRateLimitWait)
	case r.status == http.StatusTooManyRequests:
		return min(time.Minute<<min(failures, 4), maxRateLimitWait)
	}
	return 5 * time.Second << min(failures, 6)
}

type final struct{ error }

func (f final) Unwrap() error { return f.error }

// Final marks an error that connecting again would not mend.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return final{err}
}

func isFinal(err error) bool {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status/100 == 4 && r.status != http.StatusTooManyRequests && r.status != http.StatusRequestTimeout && r.status != http.StatusConflict
	}
	return errors.As(err, new(final)) || errors.As(err, new(*tls.CertificateVerificationError))
}
