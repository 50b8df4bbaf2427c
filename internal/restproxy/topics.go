package restproxy

import (
	"net/http"
	"slices"

	"github.com/millrace-io/millrace/internal/admin"
)

func (p *Proxy) brokers(r *http.Request) (any, error) {
	brokers, err := p.admin.Kafka.ListBrokers(r.Context())
	return map[string]any{"brokers": brokers.NodeIDs()}, err
}

func (p *Proxy) topics(r *http.Request) (any, error) {
	topics, err := p.admin.Kafka.ListTopics(r.Context())
	return append([]string{}, topics.Names()...), err
}

func (p *Proxy) topic(r *http.Request) (any, error) {
	t, err := p.admin.Topic(r.Context(), r.PathValue("topic"))
	settings := map[string]string{}
	for _, s := range t.Settings {
		settings[s.Name] = s.Value
	}
	return map[string]any{"name": t.Name, "configs": settings, "partitions": describePartitions(t.Partitions...)}, err
}

func (p *Proxy) partitions(r *http.Request) (any, error) {
	t, err := p.admin.Topic(r.Context(), r.PathValue("topic"))
	return describePartitions(t.Partitions...), err
}

func (p *Proxy) partition(r *http.Request) (any, error) {
	found, err := p.findPartition(r)
	return describePartitions(found)[0], err
}

func (p *Proxy) offsets(r *http.Request) (any, error) {
	found, err := p.findPartition(r)
	return map[string]int64{"beginning_offset": found.Start, "end_offset": found.End}, err
}

func (p *Proxy) findPartition(r *http.Request) (found admin.Partition, err error) {
	t, err := p.admin.Topic(r.Context(), r.PathValue("topic"))
	if err != nil {
		return found, err
	}
	n, err := partitionNumber(r.PathValue("partition"), t.Name, len(t.Partitions))
	if err != nil {
		return found, err
	}
	return t.Partitions[n], nil
}

func describePartitions(partitions ...admin.Partition) (described []map[string]any) {
	for _, p := range partitions {
		var replicas []map[string]any
		for _, broker := range p.Replicas {
			replicas = append(replicas, map[string]any{"broker": broker, "leader": broker == p.Leader, "in_sync": slices.Contains(p.InSync, broker)})
		}
		described = append(described, map[string]any{"partition": p.Partition, "leader": p.Leader, "replicas": replicas})
	}
	return described
}
