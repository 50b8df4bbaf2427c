package restproxy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/admin"
)

// A consumer is an instance. It is a member of its group while it has a subscription, and otherwise reads the
// partitions that it was given.
type consumer struct {
	consumerName
	proxy      *Proxy
	format     format
	reset      admin.Position
	autoCommit bool
	waitMillis int64
	life       context.Context
	end        context.CancelFunc
	idle       *time.Timer

	turn       sync.Mutex  // held for a request
	client     *kgo.Client // for assigned partitions, nil until the next read
	subscribed []string    // nil without a subscription

	mu    sync.Mutex
	owned map[partition]int64 // the next offset to give out; -1 until one is known
	moved map[partition]bool  // since the last commit
	held  []*kgo.Record       // fetched, and not yet given out
}

type partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

type position struct {
	partition
	Offset   int64  `json:"offset"`
	Metadata string `json:"metadata"`
}

type partitionList struct {
	Partitions []partition `json:"partitions"`
}

type positionList struct {
	Offsets []position `json:"offsets"`
}

var errBoth = refuse(illegalState, "An instance has a subscription or assigned partitions, not both.")

func (c *consumer) newClient(options ...kgo.Opt) (err error) {
	c.client, err = c.proxy.admin.Cluster.NewClient(append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxBytes(4<<20), kgo.FetchMaxWait(500*time.Millisecond))...)
	return err
}

func (c *consumer) closeClient() {
	if c.client != nil {
		c.client.Close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client, c.held = nil, nil
}

func (c *consumer) release() {
	c.closeClient()
	c.subscribed, c.owned, c.moved = nil, map[partition]int64{}, map[partition]bool{}
}

func (c *consumer) subscribe(r *http.Request) (any, error) {
	var req struct {
		Topics  []string
		Pattern string `json:"topic_pattern"`
	}
	if err := decode(r, &req); err != nil {
		return nil, err
	} else if c.subscribed == nil && len(c.owned) > 0 {
		return nil, errBoth
	} else if _, err := regexp.Compile(req.Pattern); err != nil || (len(req.Topics) > 0) == (req.Pattern != "") {
		return nil, refuse(illegalState, "Give either topics or a topic_pattern that is a regular expression.")
	} else if _, err := c.unsubscribe(r); err != nil {
		return nil, err
	}
	start := kgo.NewOffset().AtStart()
	if c.reset == admin.Latest() {
		start = kgo.NewOffset().AtEnd()
	}
	options := []kgo.Opt{
		kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(req.Topics...), kgo.DisableAutoCommit(), kgo.ConsumeResetOffset(start),
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
		kgo.OnPartitionsAssigned(c.gain), kgo.OnPartitionsRevoked(c.lose), kgo.OnPartitionsLost(c.lose),
	}
	if req.Pattern != "" {
		options = append(options, kgo.ConsumeTopics("^(?:"+req.Pattern+")$"), kgo.ConsumeRegex(), kgo.MetadataMaxAge(10*time.Second))
	}
	if err := c.newClient(options...); err != nil {
		return nil, err
	}
	c.subscribed = append([]string{}, req.Topics...)
	return nil, nil
}

// gain runs before the client fetches the group's offsets. It commits where a new partition starts, or each later owner
// would start at the end again, past what was written meanwhile.
func (c *consumer) gain(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
	var gained []partition
	for topic, partitions := range topics {
		for _, index := range partitions {
			gained = append(gained, partition{topic, index})
		}
	}
	var fresh []position
	if c.autoCommit && c.reset == admin.Latest() && len(gained) > 0 {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		_, fresh, _ = c.starts(ctx, gained) // a fault that lasts shows in the next read
		if commitAsMember(ctx, client, fresh) == nil {
			fresh = nil
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range gained {
		c.owned[p] = -1
	}
	for _, at := range fresh { // for the next commit
		c.owned[at.partition], c.moved[at.partition] = at.Offset, true
	}
}

// starts returns the group's offsets, and where the partitions start that it has none for.
func (c *consumer) starts(ctx context.Context, partitions []partition) (committed, fresh []position, err error) {
	if fresh, err = c.locate(ctx, partitions, c.reset); err != nil {
		return nil, nil, err
	} else if committed, err = c.committed(ctx, partitions); err != nil {
		return nil, nil, err
	}
	known := byPartition(committed)
	return committed, slices.DeleteFunc(fresh, func(at position) bool { return known[at.partition] != nil }), nil
}

func byPartition(positions []position) map[partition]*position {
	index := map[partition]*position{}
	for i, at := range positions {
		index[at.partition] = &positions[i]
	}
	return index
}

func (c *consumer) lose(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gone := func(p partition) bool { return slices.Contains(topics[p.Topic], p.Partition) }
	maps.DeleteFunc(c.owned, func(p partition, _ int64) bool { return gone(p) })
	maps.DeleteFunc(c.moved, func(p partition, _ bool) bool { return gone(p) })
	c.held = slices.DeleteFunc(c.held, func(r *kgo.Record) bool { return gone(partition{r.Topic, r.Partition}) })
}

func (c *consumer) subscription(*http.Request) (any, error) {
	topics := append([]string{}, c.subscribed...)
	if c.subscribed != nil {
		topics = append(topics, c.client.GetConsumeTopics()...)
	}
	slices.Sort(topics)
	return map[string]any{"topics": slices.Compact(topics)}, nil
}

func (c *consumer) unsubscribe(r *http.Request) (any, error) {
	defer c.release()
	return nil, c.commitIfAutomatic(r.Context())
}

func (c *consumer) assign(r *http.Request) (any, error) {
	var req partitionList
	if err := decode(r, &req); err != nil {
		return nil, err
	} else if c.subscribed != nil {
		return nil, errBoth
	} else if err := c.commitIfAutomatic(r.Context()); err != nil {
		return nil, err
	}
	committed, fresh, err := c.starts(r.Context(), req.Partitions)
	if err != nil {
		return nil, err
	}
	c.release()
	for _, at := range committed {
		c.owned[at.partition] = at.Offset
	}
	for _, at := range fresh {
		c.owned[at.partition], c.moved[at.partition] = at.Offset, true
	}
	return nil, nil
}

func (c *consumer) assignments(*http.Request) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.AppendSeq([]partition{}, maps.Keys(c.owned))
	slices.SortFunc(all, func(a, b partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return partitionList{all}, nil
}

func (c *consumer) locate(ctx context.Context, partitions []partition, where admin.Position) (found []position, err error) {
	offsets := map[string]map[int32]int64{}
	for _, p := range partitions {
		if offsets[p.Topic] == nil {
			spans, err := c.proxy.admin.Spans(ctx, p.Topic)
			if err != nil {
				return nil, err
			} else if offsets[p.Topic], err = c.proxy.admin.Locate(ctx, p.Topic, spans, where, nil); err != nil {
				return nil, err
			}
		}
		offset, ok := offsets[p.Topic][p.Partition]
		if !ok {
			return nil, refuse(noPartition, "Topic %q has no partition %d.", p.Topic, p.Partition)
		}
		found = append(found, position{partition: p, Offset: offset})
	}
	return found, nil
}

func seekTo(where admin.Position) func(*consumer, *http.Request) (any, error) {
	return func(c *consumer, r *http.Request) (any, error) {
		var req partitionList
		if err := decode(r, &req); err != nil {
			return nil, err
		}
		positions, err := c.locate(r.Context(), req.Partitions, where)
		if err != nil {
			return nil, err
		}
		return nil, c.moveTo(positions)
	}
}

func (c *consumer) seek(r *http.Request) (any, error) {
	var req positionList
	if err := decode(r, &req); err != nil {
		return nil, err
	}
	return nil, c.moveTo(req.Offsets)
}

func (c *consumer) moveTo(positions []position) error {
	offsets := map[string]map[int32]kgo.EpochOffset{}
	c.mu.Lock()
	for _, to := range positions {
		if _, ok := c.owned[to.partition]; !ok || to.Offset < 0 {
			c.mu.Unlock()
			return refuse(illegalState, "The instance does not have partition %d of topic %q, or the offset is negative.", to.Partition, to.Topic)
		}
	}
	for _, to := range positions {
		if offsets[to.Topic] == nil {
			offsets[to.Topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[to.Topic][to.Partition], c.owned[to.partition] = kgo.EpochOffset{Epoch: -1, Offset: to.Offset}, to.Offset
		c.moved[to.partition] = true
		c.held = slices.DeleteFunc(c.held, func(r *kgo.Record) bool { return to.partition == partition{r.Topic, r.Partition} })
	}
	c.mu.Unlock()
	if c.subscribed != nil {
		c.client.SetOffsets(offsets)
	} else {
		c.closeClient()
	}
	return nil
}

// commitOffsets takes the last offsets that were read, or with none, commits all that was given out.
func (c *consumer) commitOffsets(r *http.Request) (any, error) {
	var req positionList
	if err := decode(r, &req); err != nil {
		return nil, err
	} else if len(req.Offsets) == 0 {
		return []position{}, c.commitGiven(r.Context())
	}
	for i := range req.Offsets {
		req.Offsets[i].Offset++
	}
	return []position{}, c.commit(r.Context(), req.Offsets)
}

// commitIfAutomatic goes on after a rebalance, whose only cost is that records are read again.
func (c *consumer) commitIfAutomatic(ctx context.Context) error {
	if !c.autoCommit {
		return nil
	}
	if err := c.commitGiven(ctx); !rebalanced(err) {
		return err
	}
	return nil
}

// rebalanced reports whether an error only says that the group has changed. The client joins it again by itself.
func rebalanced(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}

func (c *consumer) commitGiven(ctx context.Context) error {
	var given []position
	c.mu.Lock()
	for p := range c.moved {
		given = append(given, position{partition: p, Offset: c.owned[p]})
	}
	c.mu.Unlock()
	err := c.commit(ctx, given)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		clear(c.moved)
	}
	return err
}

func (c *consumer) commit(ctx context.Context, positions []position) error {
	if c.subscribed != nil {
		return commitAsMember(ctx, c.client, positions)
	}
	var moves []admin.Move
	for _, at := range positions {
		moves = append(moves, admin.Move{Topic: at.Topic, Partition: at.Partition, To: at.Offset, Metadata: at.Metadata})
	}
	return c.proxy.admin.Commit(ctx, c.group, moves)
}

func commitAsMember(ctx context.Context, client *kgo.Client, positions []position) error {
	if len(positions) == 0 {
		return nil
	}
	var last []*kgo.Record
	for _, at := range positions {
		last = append(last, &kgo.Record{Topic: at.Topic, Partition: at.Partition, Offset: at.Offset - 1, LeaderEpoch: -1})
	}
	index := byPartition(positions)
	return client.CommitRecords(kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		for _, topic := range req.Topics {
			for i, p := range topic.Partitions {
				if at := index[partition{topic.Topic, p.Partition}]; at != nil {
					topic.Partitions[i].Metadata = &at.Metadata
				}
			}
		}
		return nil
	}), last...)
}

func (c *consumer) committedOffsets(r *http.Request) (any, error) {
	var req partitionList
	if err := decode(r, &req); err != nil {
		return nil, err
	}
	found, err := c.committed(r.Context(), req.Partitions)
	return positionList{found}, err
}

func (c *consumer) committed(ctx context.Context, partitions []partition) ([]position, error) {
	g, err := c.proxy.admin.Group(ctx, c.group)
	if err != nil && !errors.Is(err, admin.ErrNotFound) {
		return nil, err
	}
	found := []position{}
	for _, p := range g.Offsets {
		if at := (partition{p.Topic, p.Partition}); p.Offset >= 0 && slices.Contains(partitions, at) {
			found = append(found, position{at, p.Offset, p.Metadata})
		}
	}
	return found, nil
}
