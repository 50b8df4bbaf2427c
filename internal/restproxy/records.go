package restproxy

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/transcode"
)

// These bound what a client may ask of one read.
const maxWaitMillis, maxReplyBytes = 30_000, 16 << 20

type consumed struct {
	partition
	Offset int64           `json:"offset"`
	Key    json.RawMessage `json:"key"`
	Value  json.RawMessage `json:"value"`
}

// records first commits what the last call gave out, since this one shows that it arrived.
func (c *consumer) records(r *http.Request) (any, error) {
	ctx, query, accept := r.Context(), r.URL.Query(), strings.ToLower(r.Header.Get("Accept"))
	if accept != "" && !strings.Contains(accept, "*/*") && !strings.Contains(accept, c.format.mediaType()) && (c.format != asBinary || !strings.Contains(accept, plainType)) {
		return nil, refuse(wrongFormat, "This instance's records are %s; say so in Accept.", c.format.mediaType())
	}
	wait, waitErr := strconv.ParseInt(cmp.Or(query.Get("timeout"), "-1"), 10, 64)
	room, roomErr := strconv.ParseInt(cmp.Or(query.Get("max_bytes"), "-1"), 10, 64)
	if waitErr != nil || roomErr != nil {
		return nil, refuse(badRequest, "timeout and max_bytes are whole numbers.")
	}
	if wait < 0 {
		wait = c.waitMillis
	}
	if room <= 0 || room > maxReplyBytes {
		room = maxReplyBytes
	}
	if err := c.commitIfAutomatic(ctx); err != nil {
		return nil, err
	}
	if err := c.fill(ctx, time.Duration(min(max(wait, 1), maxWaitMillis))*time.Millisecond); err != nil {
		return nil, err
	}
	given, err := c.give(ctx, room)
	return typed{c.format.mediaType(), given}, err
}

// fill waits for records, unless some are held.
func (c *consumer) fill(ctx context.Context, wait time.Duration) error {
	if c.client == nil {
		if len(c.owned) == 0 {
			return refuse(illegalState, "The instance has no subscription and no assigned partitions.")
		}
		from := map[string]map[int32]kgo.Offset{}
		for p, offset := range c.owned {
			if from[p.Topic] == nil {
				from[p.Topic] = map[int32]kgo.Offset{}
			}
			from[p.Topic][p.Partition] = kgo.NewOffset().At(offset)
		}
		if err := c.newClient(kgo.ConsumePartitions(from)); err != nil {
			return err
		}
	}
	c.mu.Lock()
	holding := len(c.held) > 0
	c.mu.Unlock()
	if holding {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	fetches := c.client.PollFetches(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	for r := range fetches.RecordsAll() {
		if _, ours := c.owned[partition{r.Topic, r.Partition}]; ours {
			c.held = append(c.held, r)
		}
	}
	if err := fetches.Err(); len(c.held) == 0 && !errors.Is(err, context.DeadlineExceeded) && !rebalanced(err) {
		return err
	}
	return nil
}

// give hands out held records that fit, and at least one. It stops before one that is not in the instance's format.
func (c *consumer) give(ctx context.Context, room int64) ([]consumed, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	given := []consumed{}
	viewers := map[string]records.Viewer{}
	for _, r := range c.held {
		if room -= int64(len(r.Key) + len(r.Value)); room < 0 && len(given) > 0 {
			break
		}
		viewer, ok := viewers[r.Topic]
		if !ok {
			viewer = records.NewViewer(ctx, c.proxy.registry, r.Topic, transcode.Standard)
			viewers[r.Topic] = viewer
		}
		key, keyErr := c.embed(viewer.Keys, r, r.Key)
		value, err := c.embed(viewer.Values, r, r.Value)
		if err = cmp.Or(keyErr, err); err != nil && len(given) > 0 {
			break
		} else if errors.Is(err, serde.ErrSetup) || err != nil && ctx.Err() != nil { // the record is not to blame
			return nil, fmt.Errorf("the schema of the record at offset %d of topic %q, partition %d, cannot be fetched: %w", r.Offset, r.Topic, r.Partition, err)
		} else if err != nil {
			return nil, refuse(kafkaFailed, "The record at offset %d of topic %q, partition %d, cannot be read as %s: %v. Move past it with a POST to positions, or read it as binary.",
				r.Offset, r.Topic, r.Partition, c.format, err)
		}
		given = append(given, consumed{partition{r.Topic, r.Partition}, r.Offset, key, value})
	}
	if errors.Is(ctx.Err(), context.Canceled) { // the client has gone, and its next read would commit what it never got
		return nil, ctx.Err()
	}
	for _, r := range given {
		c.owned[r.partition], c.moved[r.partition] = r.Offset+1, true
	}
	clear(c.held[:len(given)])
	c.held = c.held[len(given):]
	return given, nil
}

func (c *consumer) embed(coder *records.Coder, r *kgo.Record, data []byte) (json.RawMessage, error) {
	switch {
	case data == nil:
		return nil, nil
	case c.format == asBinary:
		text := append(make([]byte, 0, base64.StdEncoding.EncodedLen(len(data))+2), '"')
		return append(base64.StdEncoding.AppendEncode(text, data), '"'), nil
	case c.format != asJSON:
		text, err := coder.Decode(r, data)
		return append(json.RawMessage{}, text...), err
	case !json.Valid(data) || !utf8.Valid(data):
		return nil, errors.New("its key or value is not JSON")
	}
	return data, nil
}
