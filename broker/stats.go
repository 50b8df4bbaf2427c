package broker

// Stats are a broker's figures at one moment.
type Stats struct {
	Connections int
	// AppendedBytes is the size of the batches that it has taken since it started.
	AppendedBytes int64
	Topics        []TopicStats
}

// TopicStats add up a topic's partitions.
type TopicStats struct {
	Name       string
	Partitions int
	Bytes      int64
	// Offsets is how many were ever written, and Unstable how many lie behind open transactions.
	Offsets, Unstable int64
}

// Stats may be called at any time, and holds up no client.
func (b *Broker) Stats() Stats {
	stats := Stats{Connections: b.server.Connections(), AppendedBytes: b.node.Log.AppendedBytes()}
	for _, topic := range b.node.Log.Topics() {
		t := TopicStats{Name: topic.Name, Partitions: len(topic.Partitions)}
		for _, p := range topic.Partitions {
			offsets := p.Offsets()
			t.Bytes, t.Offsets, t.Unstable = t.Bytes+p.Size(), t.Offsets+offsets.End, t.Unstable+offsets.End-offsets.Stable
		}
		stats.Topics = append(stats.Topics, t)
	}
	return stats
}
