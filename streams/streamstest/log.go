package streamstest

import (
	"github.com/millrace-io/millrace/internal/batch"
	"github.com/millrace-io/millrace/streams/internal/task"
)

// A topicLog holds a topic's committed records.
type topicLog struct {
	partitions    []*partitionLog
	all           []storedRecord // in order of commit
	maxBatchBytes int
}

type partitionLog struct {
	records  []batch.Record
	stalled  bool
	metadata string // committed with its reader's offset
}

type storedRecord struct {
	batch.Record
	partition int32
}

func newTopicLog(partitions int32, maxBatchBytes int) *topicLog {
	t := &topicLog{maxBatchBytes: maxBatchBytes}
	for range partitions {
		t.partitions = append(t.partitions, &partitionLog{})
	}
	return t
}

func (t *topicLog) append(partition int32, r batch.Record) {
	p := t.partitions[partition]
	r.Offset = p.end()
	p.records, t.all = append(p.records, r), append(t.all, storedRecord{r, partition})
}

func (t *topicLog) write(w task.Write) error {
	for _, b := range w.Batches {
		records, err := b.Records(nil, t.maxBatchBytes)
		if err != nil {
			return err
		}
		for r := (batch.Record{}); records.Next(&r); {
			t.append(w.Partition, r)
		}
		if err := records.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (p *partitionLog) end() int64 { return int64(len(p.records)) }

// fetch returns the records from one offset up to another.
func (p *partitionLog) fetch(from, to int64) []batch.Batch {
	if from == to {
		return nil
	}
	var builder batch.Builder
	for _, r := range p.records[from:to] {
		builder.Add(r.Time, r.Key, r.Value, r.Headers)
	}
	b := builder.Finish(nil, batch.None)
	b.SetBaseOffset(from)
	return []batch.Batch{b}
}
