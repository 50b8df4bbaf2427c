package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const purgePeriod = 10 * time.Second

// A purger deletes what has been processed of repartition topics. A failure only delays that.
type purger struct {
	s *session

	mu      sync.Mutex
	read    map[partition]int64 // committed since the last purge
	refused bool
}

func (p *purger) committed(offsets map[partition]task.Offset) {
	if len(p.s.stored.Repartitions) == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for at, o := range offsets {
		p.read[at] = o.Next
	}
}

func (p *purger) run(ctx context.Context) error {
	for kafka.Sleep(ctx, purgePeriod) == nil {
		p.purge(ctx)
	}
	return nil
}

// purge is for one goroutine at a time.
func (p *purger) purge(ctx context.Context) {
	p.mu.Lock()
	asked := maps.Clone(p.read)
	p.mu.Unlock()
	var offsets kadm.Offsets
	for at, next := range asked {
		if slices.ContainsFunc(p.s.stored.Repartitions, func(r manifest.Repartition) bool { return manifest.RepartitionTopic(p.s.App, r.Name) == at.topic }) {
			offsets.AddOffset(at.topic, at.index, next, -1)
		}
	}
	if len(offsets) == 0 || p.refused {
		return
	}
	results, err := kadm.NewClient(p.s.client).DeleteRecords(ctx, offsets)
	switch err = cmp.Or(err, results.Error()); {
	case err == nil:
		p.mu.Lock()
		defer p.mu.Unlock()
		maps.DeleteFunc(p.read, func(at partition, next int64) bool { return asked[at] == next })
	case isFatal(err):
		p.refused = true
		p.s.Logger.Warn("repartition topics cannot be purged, and will grow", "cause", err)
	}
}
