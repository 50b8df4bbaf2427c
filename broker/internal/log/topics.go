package log

import (
	"cmp"
	"crypto/rand"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-io/millrace/broker/internal/codec"
	"github.com/millrace-io/millrace/broker/internal/refusal"
)

// MaxPartitions bounds the partitions of all topics together.
const MaxPartitions = 200_000

var legalName = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`) // a counted repeat would compile to 250 copies

// A Topic is never changed: a new one takes its place.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions []*Partition
	settings   *settings
}

// Settings returns a copy of the settings that are not at their defaults.
func (t *Topic) Settings() map[string]string {
	values := map[string]string{}
	maps.Copy(values, t.settings.values)
	return values
}

// Partition returns nil if there is no such partition, or t is nil.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// An Address names a partition in a way that a topic made again under the same name does not inherit.
type Address struct {
	TopicID [16]byte
	Index   int32
}

func (a *Address) Code(c *codec.Coder) {
	c.ID(&a.TopicID)
	codec.Int(c, &a.Index)
}

// Topic returns nil if there is none of that name.
func (l *Log) Topic(name string) *Topic {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byName[name]
}

// TopicByID returns nil if there is none with that id.
func (l *Log) TopicByID(id [16]byte) *Topic {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byID[id]
}

// At returns nil if the partition is gone.
func (l *Log) At(a Address) *Partition { return l.TopicByID(a.TopicID).Partition(a.Index) }

// Topics returns all topics by name.
func (l *Log) Topics() []*Topic {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.SortedFunc(maps.Values(l.byName), func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
}

// OnDelete has forget called whenever a topic is deleted, in recovery too.
func (l *Log) OnDelete(forget func(*Topic)) { l.onDelete = append(l.onDelete, forget) }

// CheckName refuses what Kafka would not take for a topic's name.
func CheckName(name string) error {
	if len(name) > 249 || !legalName.MatchString(name) || name == "." || name == ".." {
		return refusal.New(kerr.InvalidTopicException, "%q is not a topic name: use up to 249 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// CheckCreate says why Create would be wrong. It runs inside Update.
func (l *Log) CheckCreate(name string, partitions int32, values map[string]string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if l.byName[name] != nil {
		return refusal.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	return cmp.Or(l.CheckGrowth(0, partitions), CheckSettings(values))
}

// CheckGrowth says why a topic cannot go from one partition count to another. It runs inside Update.
func (l *Log) CheckGrowth(from int, to int32) error {
	if int(to) <= from {
		return refusal.New(kerr.InvalidPartitions, "the partition count must be above %d, not %d", from, to)
	}
	if int(to)-from > MaxPartitions-l.partitions {
		return refusal.New(kerr.InvalidPartitions, "the broker holds at most %d partitions, and has %d", MaxPartitions, l.partitions)
	}
	return nil
}

// Create makes a topic that has been checked. It runs inside Update.
func (l *Log) Create(name string, partitions int32, values map[string]string) *Topic {
	e := topicEntry{name: name, partitions: partitions, values: values}
	_, _ = rand.Read(e.id[:]) // never fails
	e.id[0] &= 0x7f           // in base 64 it must not start with a dash, which tools take for a flag
	l.putTopic(&e)
	return l.byName[name]
}

// Alter gives a topic more partitions or other settings, both checked. It runs inside Update.
func (l *Log) Alter(t *Topic, partitions int32, values map[string]string) {
	l.putTopic(&topicEntry{t.ID, t.Name, partitions, values})
}

// Delete runs inside Update.
func (l *Log) Delete(t *Topic) { l.deleteTopic(&t.ID) }

type topicEntry struct {
	id         [16]byte
	name       string
	partitions int32
	values     map[string]string
}

func (t *Topic) entry() topicEntry {
	return topicEntry{t.ID, t.Name, int32(len(t.Partitions)), t.settings.values}
}

func (e *topicEntry) code(c *codec.Coder) {
	c.ID(&e.id)
	c.String(&e.name)
	codec.Int(c, &e.partitions)
	codec.Map(c, &e.values, func(name, value *string) {
		c.String(name)
		c.String(value)
	})
}

func (l *Log) applyTopic(e *topicEntry) {
	t := &Topic{Name: e.name, ID: e.id, settings: parseSettings(e.values)}
	if old := l.byID[e.id]; old != nil {
		t.Partitions = slices.Clone(old.Partitions)
	}
	for index := int32(len(t.Partitions)); index < e.partitions; index++ {
		t.Partitions = append(t.Partitions, &Partition{Address: Address{e.id, index}, TopicName: e.name, log: l})
		l.partitions++
	}
	for _, p := range t.Partitions {
		p.settings.Store(t.settings)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byName[t.Name], l.byID[t.ID] = t, t
}

func (l *Log) applyDeletion(id *[16]byte) {
	t := l.byID[*id]
	l.mu.Lock()
	delete(l.byName, t.Name)
	delete(l.byID, t.ID)
	l.mu.Unlock()
	l.partitions -= len(t.Partitions)
	for _, p := range t.Partitions {
		p.mu.Lock()
		for _, s := range p.segments {
			l.drop(s)
		}
		if p.unused != nil {
			l.drop(p.unused)
		}
		p.segments, p.deleted = nil, true
		p.wake(true, true)
		p.mu.Unlock()
	}
	for _, forget := range l.onDelete {
		forget(t)
	}
}
