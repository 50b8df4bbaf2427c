package runner

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/streams/internal/flow"
	"github.com/millrace-io/millrace/streams/internal/plan"
	"github.com/millrace-io/millrace/streams/internal/task"
)

const (
	// stopTimeout bounds the last commit of a task that stops, and stuckTimeout the wait for user code once all is given up.
	stopTimeout, stuckTimeout = 15 * time.Second, 3 * time.Second
	// requestTimeout bounds the attempts at one request.
	requestTimeout = 10 * time.Second
	// watchPeriod is how soon added partitions are noticed.
	watchPeriod = 30 * time.Second
)

// A session is one membership of the group, with its producer and its tasks.
type session struct {
	*Runner
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup

	client    *kgo.Client
	catalog   *catalog
	env       *task.Env
	planID    string
	budget    *budget
	turns     turns
	fetcher   *fetcher
	producer  *producer
	committer *committer
	group     *group
	purger    *purger

	globals   []*worker
	starting  atomic.Int32 // tasks that have yet to run
	misplaced atomic.Bool  // a query has warned of keys under another hash
	pacing    sync.Mutex
	roster
}

var errDone = errors.New("the session is over")

func (r *Runner) newClient() (*kgo.Client, error) {
	return r.Cluster.NewClient(kgo.RetryTimeout(3 * time.Second))
}

func (r *Runner) runSession(outer context.Context) error {
	s := &session{Runner: r, budget: newBudget(r.MemoryBytes), turns: newTurns(), roster: newRoster()}
	s.ctx, s.fail = context.WithCancelCause(context.WithoutCancel(outer))
	defer s.fail(errDone)
	var err error
	if s.client, err = r.newClient(); err != nil {
		return fatal{err}
	}
	defer s.client.Close()
	s.catalog = newCatalog(s.client)
	if err := s.prepare(outer); err != nil {
		return err
	}
	if s.producer, err = newProducer(outer, s); err != nil {
		return err
	}
	defer s.producer.client.Close()

	s.fetcher = &fetcher{s: s, brokers: map[int32]*fetchLoop{}, ends: map[partition]int64{}}
	s.committer = &committer{s: s, wake: newSignal(), last: map[plan.TaskID]*task.Epoch{}, marks: task.NewMarks(s.env.Deployment)}
	s.purger = &purger{s: s, read: map[partition]int64{}}
	s.group = &group{s: s, rejoin: newSignal()}
	s.startGlobals()
	r.session.Store(s)
	defer r.session.Store(nil)
	s.spawn(s.committer.run)
	s.spawn(s.purger.run)
	s.spawn(s.watch)
	if len(s.env.PacingTopics()) > 0 {
		s.spawn(s.keepPace)
	}
	s.spawn(s.group.run)
	drained := make(chan struct{})
	if r.Drain {
		s.spawn(func(ctx context.Context) error { return s.drain(ctx, drained) })
	}
	select {
	case <-s.ctx.Done():
	case <-drained:
		s.finish()
	case <-outer.Done():
		s.finish()
	}
	return s.close(outer)
}

// spawn runs part of the session. Its failure ends the session.
func (s *session) spawn(run func(context.Context) error) {
	s.running.Go(func() {
		if err := run(s.ctx); err != nil {
			s.fail(err)
		}
	})
}

// finish commits what the tasks have done.
func (s *session) finish() {
	defer s.allowToStop().Stop()
	s.retireAll()
	s.fail(errDone)
}

// allowToStop ends the session unless the timer is stopped in time, as a step may retry for ever.
func (s *session) allowToStop() *time.Timer {
	return time.AfterFunc(min(stopTimeout, s.SessionTimeout*3/2), func() { s.fail(errors.New("a task took too long to commit and stop")) })
}

// close waits for the session's goroutines, and returns why it ended.
func (s *session) close(outer context.Context) error {
	cause := context.Cause(s.ctx)
	final := errors.Is(cause, errDone) || isFatal(cause) || outer.Err() != nil
	stopped := make(chan struct{})
	go func() { s.running.Wait(); close(stopped) }()
	for waiting := true; waiting; {
		select {
		case <-stopped:
			waiting = false
		case <-time.After(stuckTimeout):
			if final || outer.Err() != nil {
				return fatal{errors.Join(cause, errStuck)}
			}
			s.Logger.Warn("recovery waits for a step that does not return")
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(outer), 2*time.Second)
	defer cancel()
	if errors.Is(cause, kerr.ProducerFenced) || errors.Is(cause, kerr.InvalidProducerEpoch) {
		if err := s.group.checkRival(ctx); err != nil { // or the two would fence each other for ever
			return err
		}
	}
	if final && !errors.Is(cause, kerr.FencedInstanceID) {
		if !errors.Is(cause, errDone) { // so that readers need not wait for an open transaction to time out
			if successor, err := newProducer(ctx, s); err == nil {
				successor.client.Close()
			}
		}
		s.group.leave(ctx)
		s.purger.purge(ctx)
	}
	if errors.Is(cause, errDone) {
		return nil
	}
	return cause
}

// Deploy creates the topics that the plan needs. Run does that too; this is for what must write to them first.
func (r *Runner) Deploy(ctx context.Context) error {
	client, err := r.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	for backoff := (kafka.Backoff{}); ; {
		_, _, err := r.deploy(ctx, newCatalog(client))
		if err == nil || isFatal(err) || ctx.Err() != nil {
			return err
		}
		r.Logger.Warn("the brokers are out of reach, and are tried again", "brokers", r.Cluster.String(), "cause", err)
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

func (r *Runner) deploy(ctx context.Context, c *catalog) (*plan.Deployment, *manifest.Manifest, error) {
	topics, err := kafka.Describe(ctx, c.client, r.plan.TopicNames(r.App)...)
	if err != nil {
		return nil, nil, err
	}
	existing := map[string]int32{}
	for name, topic := range topics {
		existing[name] = int32(len(topic.Leaders))
	}
	for name, id := range r.inputIDs {
		if topic, ok := topics[name]; !ok {
			return nil, nil, fmt.Errorf("the input topic %s is missing", name)
		} else if topic.ID != id {
			return nil, nil, recreated(name)
		}
	}
	d, err := r.plan.Deploy(r.App, existing, r.Partitions)
	if err != nil {
		return nil, nil, fatal{err}
	}
	m, err := r.review(ctx, c.client)
	if err != nil {
		return nil, nil, err
	}
	d.Topics = append(d.Topics, manifest.Topic(r.App))
	for i := range d.Topics {
		d.Topics[i].Replicas = r.Replicas
	}
	if err := c.ensure(ctx, d.Topics...); err != nil {
		return nil, nil, err
	}
	for name, partitions := range d.Partitions {
		if len(c.get(name).Leaders) != int(partitions) {
			return nil, nil, fmt.Errorf("topic %s %w", name, errTopicChanged)
		}
	}
	for _, n := range d.Nodes {
		if n.Source == nil {
			continue
		}
		name := plan.TopicName(r.App, n.Source.Topic)
		if r.inputIDs[name] = c.get(name).ID; existing[name] == 0 && !n.Source.Topic.Internal {
			r.Logger.Info("created an input topic", "topic", name, "partitions", d.Partitions[name])
		}
	}
	return d, m, nil
}

func recreated(topic string) error {
	return stop("the input topic %s was deleted and made again, so offsets and state no longer match it; "+
		"set the group's offsets to say where to go on, or start over under a new application id", topic)
}

func (s *session) prepare(ctx context.Context) error {
	d, m, err := s.deploy(ctx, s.catalog)
	if err != nil {
		return err
	}
	s.env = &task.Env{
		Deployment: d, Registry: s.Registry, Logger: s.Logger, Globals: &flow.Globals{Views: map[int]any{}},
		Describe: s.describeTopic, Sleep: kafka.Sleep, Closing: func() bool { return s.Drain && s.CloseWindows },
		Started: time.Now().UnixMilli(), Starting: func() bool { return s.starting.Load() > 0 },
	}
	s.allowSkips(m)
	sum := sha256.Sum256(fmt.Append(s.stored.JSON(), d.Widths))
	s.planID = fmt.Sprintf("%x", sum[:8])
	if s.Drain && s.drainEnds == nil {
		return s.findDrainEnds(ctx)
	}
	return nil
}

// describeTopic also creates a topic that a record has chosen.
func (s *session) describeTopic(ctx context.Context, topic string) (partitions int32, maxBatchBytes int, err error) {
	if s.catalog.get(topic).Leaders == nil {
		spec := kafka.TopicSpec{Name: topic, Partitions: s.Partitions, Replicas: s.Replicas, Settings: kafka.KeptForEver()}
		err = persist(ctx, func() error { return s.catalog.ensure(ctx, spec) })
	}
	info := s.catalog.get(topic)
	return int32(len(info.Leaders)), info.maxBatchBytes, err
}

func (s *session) watch(ctx context.Context) error {
	for kafka.Sleep(ctx, watchPeriod) == nil {
		s.tally.flushLog(s.Logger)
		if err := s.fetcher.rehome(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) inputs(tasks ...plan.TaskID) (partitions []partition) {
	for _, id := range tasks {
		for _, in := range s.env.Inputs(id) {
			partitions = append(partitions, partition{in.Topic, in.Partition})
		}
	}
	return partitions
}

func (s *session) inputTopics() (topics []string) {
	for topic := range byTopic(s.inputs(s.env.Tasks()...)) {
		topics = append(topics, topic)
	}
	slices.Sort(topics)
	return topics
}
