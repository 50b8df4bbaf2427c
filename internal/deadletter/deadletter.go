// Package deadletter defines the records in an application's dead-letter topic, which pipelines and connectors share.
package deadletter

import (
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

const (
	prefix = "millrace."
	// With these a letter fits Kafka's default limit of 1 MiB, whatever the record held.
	maxKeyBytes, maxValueBytes, maxHeaderBytes, maxCauseBytes = 64 << 10, 800 << 10, 64 << 10, 4 << 10
)

// Topic is an application's dead-letter topic. Letters wait there until somebody deals with them.
func Topic(app string) kafka.TopicSpec {
	return kafka.TopicSpec{Name: app + "-dead-letters", Partitions: 1, Settings: kafka.KeptForEver()}
}

// Receipts is the topic that says which letters' records have been sent again: each is a letter with only its position.
func Receipts(app string) kafka.TopicSpec {
	spec := Topic(app)
	spec.Name += "-resent"
	return spec
}

// NoOffset is that of a letter that no topic's record caused.
const NoOffset = -1

// A Letter is a record that could not be processed, with where it came from and why.
type Letter struct {
	Key, Value []byte
	Headers    []kgo.RecordHeader // the record's own
	Topic      string
	Partition  int32
	Offset     int64
	Time       int64  // the record's timestamp, in Unix milliseconds
	Step       string // the step or connector that gave it up
	Cause      string
	Truncated  bool // something was cut short to fit
	Derived    bool // the key and value are what earlier steps made of the record
}

// Record encodes the letter. The caller sets the topic.
func (l Letter) Record() *kgo.Record {
	r := &kgo.Record{Key: l.Key[:min(len(l.Key), maxKeyBytes)], Value: l.Value[:min(len(l.Value), maxValueBytes)]}
	truncated := l.Truncated || len(r.Key) < len(l.Key) || len(r.Value) < len(l.Value)
	room := maxHeaderBytes
	for _, h := range l.Headers {
		if room -= len(h.Key) + len(h.Value) + 10; room < 0 {
			truncated = true
			break
		}
		r.Headers = append(r.Headers, h)
	}
	add := func(name, value string) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: prefix + "dead." + name, Value: []byte(value)})
	}
	add("topic", l.Topic)
	add("partition", strconv.Itoa(int(l.Partition)))
	add("offset", strconv.FormatInt(l.Offset, 10))
	add("time", strconv.FormatInt(l.Time, 10))
	add("step", l.Step)
	add("cause", l.Cause[:min(len(l.Cause), maxCauseBytes)])
	if truncated {
		add("truncated", "true")
	}
	if l.Derived {
		add("derived", "true")
	}
	return r
}

// Parse reads a record of a dead-letter topic.
func Parse(r *kgo.Record) Letter {
	l := Letter{Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		name, ours := strings.CutPrefix(h.Key, prefix+"dead.")
		if !ours {
			l.Headers = append(l.Headers, h)
			continue
		}
		value := string(h.Value)
		number, _ := strconv.ParseInt(value, 10, 64)
		switch name {
		case "topic":
			l.Topic = value
		case "partition":
			l.Partition = int32(number)
		case "offset":
			l.Offset = number
		case "time":
			l.Time = number
		case "step":
			l.Step = value
		case "cause":
			l.Cause = value
		case "truncated":
			l.Truncated = true
		case "derived":
			l.Derived = true
		}
	}
	return l
}

// Original returns the record as the letter has it.
func (l Letter) Original() *kgo.Record {
	return &kgo.Record{Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Timestamp: time.UnixMilli(l.Time), Key: l.Key, Value: l.Value, Headers: l.Headers}
}

// Header returns the last value of one of the record's own headers, or nil.
func (l Letter) Header(name string) (value []byte) {
	for _, h := range l.Headers {
		if h.Key == name {
			value = h.Value
		}
	}
	return value
}
