package elasticsearch

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/segmentio/encoding/json"

	"github.com/millrace-io/millrace/connect"
)

const (
	maxRequestBytes = 5 << 20
	// minLaneItems keeps a trickle of records in one request.
	minLaneItems = 250
	// bulkPath asks for no more of each item's outcome than is read.
	bulkPath = "/_bulk?filter_path=items.*.status,items.*.error"
)

// An item is one write of a bulk request.
type item struct {
	*connect.Message
	id      string
	version int64
}

// size is about what the item takes in a request.
func (it item) size() int { return len(it.id) + len(it.Value) + 90 }

// A lane sends its items one request at a time. All writes to an id take the same lane, so they stay in order.
type lane []item

func (s *sink) Write(ctx context.Context, batch *connect.Batch) error {
	if err := s.checkIndex(ctx); err != nil {
		return err
	}
	lanes := make([]lane, min(cap(s.slots), len(batch.Messages)/minLaneItems+1))
	for i := range batch.Messages {
		m := &batch.Messages[i]
		id, err := s.ids(m)
		if err != nil {
			batch.Reject(m, err)
			continue
		}
		l := &lanes[xxhash.Sum64String(id)%uint64(len(lanes))]
		*l = append(*l, item{m, id, s.order.version(m)})
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var senders sync.WaitGroup
	for i := range lanes {
		senders.Go(func() {
			if err := s.sendAll(ctx, batch, lanes[i]); err != nil {
				fail(err)
			}
		})
	}
	senders.Wait()
	return context.Cause(ctx)
}

func (s *sink) sendAll(ctx context.Context, batch *connect.Batch, items []item) error {
	for len(items) > 0 {
		n := 0
		for size := 0; n < len(items) && size < maxRequestBytes; n++ {
			size += items[n].size()
		}
		if err := s.send(ctx, batch, items[:n]); err != nil {
			return err
		}
		items = items[n:]
	}
	return nil
}

// send returns once each item is stored or rejected. Meanwhile the sink reads no more, which is its back-pressure.
func (s *sink) send(ctx context.Context, batch *connect.Batch, items []item) error {
	err := batch.Persist(ctx, func() error {
		s.slots <- struct{}{}
		reply, err := s.client.do(ctx, http.MethodPost, bulkPath, "application/x-ndjson", s.encode(items))
		<-s.slots
		if err == nil {
			items, err = s.settle(batch, items, reply)
		}
		return err
	})
	switch {
	case !refused(err, http.StatusRequestEntityTooLarge):
		return err
	case len(items) == 1:
		batch.Reject(items[0].Message, err)
		return nil
	}
	if err := s.send(ctx, batch, items[:len(items)/2]); err != nil {
		return err
	}
	return s.send(ctx, batch, items[len(items)/2:])
}

func (s *sink) encode(items []item) []byte {
	size := 0
	for _, it := range items {
		size += it.size()
	}
	body := make([]byte, 0, size) // not reused: a transport may read it after the reply has come
	for _, it := range items {
		switch {
		case s.order.Generation == 0:
			body = append(body, `{"create":{"_id":`...)
		case it.Value == nil:
			body = append(body, `{"delete":{"_id":`...)
		default:
			body = append(body, `{"index":{"_id":`...)
		}
		body = json.AppendEscape(body, it.id, 0)
		if s.order.Generation > 0 {
			body = append(strconv.AppendInt(append(body, `,"version":`...), it.version, 10), `,"version_type":"external`...)
			if s.order.ByTime { // records of one millisecond apply in the order sent
				body = append(body, "_gte"...)
			}
			body = append(body, '"')
		}
		body = append(body, "}}\n"...)
		if it.Value == nil {
			continue
		}
		for line := range bytes.SplitSeq(it.Value, []byte("\n")) { // in valid JSON a newline is only ever white space
			body = append(body, line...)
		}
		body = append(body, '\n')
	}
	return body
}

type outcome struct {
	Status int      `json:"status"`
	Error  *failure `json:"error"`
}

// settle deals with each item's outcome. It returns those to send again, with an error that says why.
func (s *sink) settle(batch *connect.Batch, items []item, reply []byte) (again []item, err error) {
	var parsed struct {
		Items []struct { // one of the three is set
			Index  outcome `json:"index"`
			Create outcome `json:"create"`
			Delete outcome `json:"delete"`
		} `json:"items"`
	}
	if err := json.Unmarshal(reply, &parsed); err != nil || len(parsed.Items) != len(items) {
		return items, connect.Retry(fmt.Errorf("the reply to %d writes has %d outcomes, and starts %.100q", len(items), len(parsed.Items), reply))
	}
	var stored map[string]int64 // the versions written after an item that is to be sent again
	for i, it := range items {
		o := parsed.Items[i].Index
		if s.order.Generation == 0 {
			o = parsed.Items[i].Create
		} else if it.Value == nil {
			o = parsed.Items[i].Delete
		}
		if o.Error == nil && (o.Status/100 == 2 || o.Status == http.StatusNotFound && it.Value == nil) {
			if stored != nil {
				stored[it.id] = it.version
			}
			continue
		}
		f := o.Error
		if f == nil {
			f = &failure{}
		}
		f.Status = o.Status
		switch {
		case f.passing():
			if again, err = append(again, it), connect.Retry(f); stored == nil {
				stored = map[string]int64{}
			}
			delete(stored, it.id)
		case f.Status == http.StatusConflict:
			if err := s.checkConflict(f); err != nil {
				return nil, err
			}
			batch.Skip()
		case f.Status == http.StatusBadRequest && !failsEveryRecord(f):
			batch.Reject(it.Message, f)
		default:
			return nil, fmt.Errorf("partition %d, offset %d: %w", it.Partition, it.Offset, f)
		}
	}
	// Sent again, an item would undo a later one of the same version, or a delete whose version has been forgotten.
	if again = slices.DeleteFunc(again, func(it item) bool { return s.order.Generation > 0 && stored[it.id] >= it.version }); len(again) == 0 {
		return nil, nil
	}
	return again, err
}

func failsEveryRecord(f *failure) bool {
	return f.Type == "index_closed_exception" || f.Type == "invalid_index_name_exception" || f.Type == "validation_exception" ||
		strings.Contains(f.Reason, "op_type of create") || strings.Contains(f.Reason, "no write index") ||
		strings.HasPrefix(f.Reason, "pipeline with id")
}

var currentVersion = regexp.MustCompile(`current version \[(\d+)\]`)

// checkConflict makes sure that what beat a write was a record of this topic, so that none is dropped in silence.
func (s *sink) checkConflict(f *failure) error {
	match := currentVersion.FindStringSubmatch(f.Reason)
	if s.order.Generation == 0 || match == nil {
		return nil
	}
	if version, _ := strconv.ParseInt(match[1], 10, 64); version>>generationShift > s.order.Generation {
		return fmt.Errorf("the index holds versions from another writer, which would hide this topic's records; use another index: %w", f)
	}
	return nil
}
