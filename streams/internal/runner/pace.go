package runner

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const pacePeriod = time.Second

// keepPace tells tasks that wait with an idle input how far the other partitions have come, in whichever copy.
func (s *session) keepPace(ctx context.Context) error {
	for kafka.Sleep(ctx, pacePeriod) == nil {
		// Busy copies nearly always have a commit pending, so the one before has to do.
		if _, err := s.sharePaces(ctx, s.catalog.lastCommitted); err != nil {
			return err
		}
	}
	return nil
}

type offsetReader func(ctx context.Context, group string, partitions ...partition) (map[partition]task.Offset, error)

// sharePaces reports whether any task got news.
func (s *session) sharePaces(ctx context.Context, read offsetReader) (news bool, err error) {
	s.pacing.Lock() // or older paces could follow newer ones
	defer s.pacing.Unlock()
	waiting := slices.DeleteFunc(s.activeWorkers(), func(w *worker) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return !w.wantsPaces
	})
	if len(waiting) == 0 {
		return false, nil
	}
	offsets, err := read(ctx, s.App, s.catalog.partitions(s.env.PacingTopics()...)...)
	if err != nil {
		return false, err
	}
	paces := task.ReadPaces(s.env.Deployment, func(topic string, index int32) string { return offsets[partition{topic, index}].Metadata })
	for _, w := range waiting {
		if !maps.Equal(w.toldPaces, paces) {
			w.toldPaces, news = paces, true
			w.tell(func() { w.paces = paces })
		}
	}
	return news, nil
}
