package task

import (
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/progress"
)

// Paces are how far whole topics have come, by name. A step with an idle input and deferred results follows them, so that
// later steps neither wait for ever nor go on without those results.
type Paces map[string]progress.Reading

// ReadPaces makes them from what is committed beside each partition's offset, which is empty if nothing is.
func ReadPaces(d *plan.Deployment, metadata func(topic string, partition int32) string) Paces {
	paces := Paces{}
	for _, topic := range d.PacingTopics() {
		pace := progress.Silent
		for partition := range d.Partitions[topic] {
			m := progress.ParseMetadata(metadata(topic, partition))
			pace = pace.Meet(progress.Reading{Time: m.Time, Idle: m.Idle})
		}
		paces[topic] = pace
	}
	return paces
}

// Pace gives the task the paces that its status asked for.
func (t *Task) Pace(paces Paces) { t.paces = paces }

// followPacers takes a step whose input is idle towards its pacers' time, but no further than closes what it holds. It
// reports whether the step has any of that left to do.
func (t *Task) followPacers(s *step) (paced bool, err error) {
	pacers, last := t.env.Pacers(s.node), s.clock.Horizon
	if len(pacers) == 0 {
		return false, nil
	}
	if work, ok := s.work.(flow.Recurring); ok {
		next, err := work.NextDue()
		if err != nil {
			return false, err
		} else if next != flow.Never {
			last = max(last, next)
		}
	}
	if s.clock.Time >= last {
		return false, nil
	}
	if t.wantsPaces = true; t.paces == nil || t.behind(s) {
		return true, nil
	}
	for _, sources := range pacers {
		pace := progress.Silent
		for _, source := range sources {
			pace = pace.Meet(t.paces[plan.TopicName(t.env.App, source.Source.Topic)])
		}
		if to := min(pace.Time, last); to > s.clock.Time {
			s.clock.Time, t.moved = to, true
		}
	}
	return true, nil
}
