package wire

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxProduceItems = 200_000

// readProduce stands in for kmsg, which would allocate for any array length up to the size of the request.
func readProduce(r *kbin.Reader, req *kmsg.ProduceRequest) error {
	flexible := req.IsFlexible()
	arrayLen, nullableString, text, records := r.ArrayLen, r.NullableString, r.String, r.NullableBytes
	if flexible {
		arrayLen, nullableString, text, records = r.CompactArrayLen, r.CompactNullableString, r.CompactString, r.CompactNullableBytes
	}
	items := 0
	count := func() int {
		n := int(max(arrayLen(), 0))
		if items += n; items > maxProduceItems {
			return 0
		}
		return n
	}
	skipTags := func() {
		if flexible {
			kmsg.SkipTags(r)
		}
	}

	if req.Version >= 3 {
		req.TransactionID = nullableString()
	}
	req.Acks, req.TimeoutMillis = r.Int16(), r.Int32()
	req.Topics = make([]kmsg.ProduceRequestTopic, count())
	for i := range req.Topics {
		t := &req.Topics[i]
		if req.Version >= 13 {
			t.TopicID = r.Uuid()
		} else {
			t.Topic = text()
		}
		t.Partitions = make([]kmsg.ProduceRequestTopicPartition, count())
		for j := range t.Partitions {
			t.Partitions[j].Partition, t.Partitions[j].Records = r.Int32(), records()
			skipTags()
		}
		skipTags()
	}
	if skipTags(); items > maxProduceItems {
		return fmt.Errorf("it names over %d topics and partitions", maxProduceItems)
	}
	return r.Complete()
}
