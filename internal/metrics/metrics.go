// Package metrics serves Prometheus metrics. Each is read from a snapshot when it is asked for, so they cost a record nothing.
package metrics

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millrace-io/millrace/broker"
	"github.com/millrace-io/millrace/connect"
	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/streams"
)

// groupsTimeout is within Prometheus's default for a scrape.
const groupsTimeout = 5 * time.Second

// Sources are what a process has to report on. Any may be nil.
type Sources struct {
	Pipeline   *streams.Pipeline
	Connectors []connect.Connector
	Broker     *broker.Broker
	// Admin gives the lag of every group on its cluster.
	Admin *admin.Admin
}

// Handler serves the sources' metrics, with those of Go and the process.
func Handler(s Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(s), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, DisableCompression: true})
}

// A metric is a counter if its name ends in _total, and otherwise a gauge.
type metric struct {
	name, help string
	labels     []string
	kind       prometheus.ValueType
	desc       *prometheus.Desc
}

var all []*metric

func define(name, labels, help string) *metric {
	m := &metric{name: "millrace_" + name, help: help, labels: strings.Fields(labels), kind: prometheus.GaugeValue}
	if m.desc = prometheus.NewDesc(m.name, help, m.labels, nil); strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	all = append(all, m)
	return m
}

var (
	ready         = define("pipeline_ready", "app", "1 while this copy is in its group and its tasks have their state.")
	commits       = define("pipeline_commits_total", "app", "Transactions committed.")
	commitSeconds = define("pipeline_commit_seconds_total", "app", "Time that those commits took.")
	recoveries    = define("pipeline_recoveries_total", "app", "Times that work was interrupted and went on from the last commit.")
	deadLetters   = define("pipeline_dead_letters_total", "app", "Records sent to the dead letters.")
	late          = define("pipeline_late_records_total", "app", "Those of the dead letters that were late.")
	tasks         = define("pipeline_tasks", "app phase", "Tasks of this copy that are running, restoring or standby.")
	toRestore     = define("pipeline_restore_records", "app", "Changelog records that this copy's tasks and standbys have yet to restore.")
	stepRecords   = define("step_records_total", "app step label", "Committed records that entered a step.")
	stepTime      = define("step_event_time_seconds", "app step label", "A step's event time, the least among this copy's tasks, as a Unix time.")
	inputLag      = define("input_lag_offsets", "app topic partition", "Committed offsets that a task has yet to read.")
	inputTime     = define("input_event_time_seconds", "app topic partition", "A partition's event time, as a Unix time.")
	inputIdle     = define("input_idle", "app topic partition", "1 while a partition is idle, and so does not hold time back.")

	connectorActive  = define("connector_active", "connector kind", "1 while this copy owns the source, or some of the sink's partitions.")
	connectorFailing = define("connector_failing", "connector kind", "1 while a connector waits out a failure.")
	connectorRecords = define("connector_records_total", "connector kind", "Records committed.")
	connectorLetters = define("connector_dead_letters_total", "connector kind", "Records sent to the dead letters.")
	connectorSkipped = define("connector_skipped_total", "connector kind", "Records that a sink's target already had.")
	connectorGaps    = define("connector_gaps_total", "connector kind", "Times that a feed could not replay what it missed.")
	connectorRetries = define("connector_retries_total", "connector kind", "Failures that were waited out.")
	connectorLag     = define("connector_lag", "connector kind", "Work that waits: offsets for a sink, bytes for files, milliseconds for a feed.")

	connections   = define("broker_connections", "", "Open Kafka connections.")
	appendedBytes = define("broker_appended_bytes_total", "", "Bytes of record batches taken.")
	partitions    = define("broker_topic_partitions", "topic", "A topic's partitions.")
	topicBytes    = define("broker_topic_bytes", "topic", "A topic's size on disk.")
	topicOffsets  = define("broker_topic_offsets_total", "topic", "Records and transaction markers ever written to a topic.")
	topicUnstable = define("broker_topic_unstable_offsets", "topic", "Offsets that open transactions keep from read-committed consumers.")
	groupMembers  = define("group_members", "group", "A group's members.")
	groupLag      = define("group_lag_offsets", "group topic", "Offsets of a topic past those that a group has committed.")
)

type collector Sources

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range all {
		out <- m.desc
	}
}

type emitter func(m *metric, value float64, labels ...string)

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(m *metric, value float64, labels ...string) {
		if sample, err := prometheus.NewConstMetric(m.desc, m.kind, value, labels...); err == nil { // a group's name need not be UTF-8
			out <- sample
		}
	}
	if c.Pipeline != nil {
		collectPipeline(emit, c.Pipeline.Config().App, c.Pipeline.Status())
	}
	for _, connector := range c.Connectors {
		s := connector.Status()
		for m, value := range map[*metric]float64{
			connectorActive: flag(s.Active), connectorFailing: flag(s.Problem != ""), connectorRecords: float64(s.Records),
			connectorLetters: float64(s.DeadLetters), connectorSkipped: float64(s.Skipped), connectorGaps: float64(s.Gaps),
			connectorRetries: float64(s.Retries), connectorLag: float64(s.Lag),
		} {
			emit(m, value, connector.Name(), string(connector.Kind()))
		}
	}
	if c.Broker != nil {
		collectBroker(emit, c.Broker.Stats())
	}
	if c.Admin != nil {
		collectGroups(emit, c.Admin)
	}
}

func collectPipeline(emit emitter, app string, s streams.Status) {
	phases, left := map[string]float64{"running": 0, "restoring": 0, "standby": 0}, int64(0)
	for _, task := range s.Tasks {
		phases[task.Phase]++
		left += task.ToRestore - task.Restored
		for _, in := range task.Inputs {
			labels := []string{app, in.Topic, strconv.Itoa(int(in.Partition))}
			emit(inputLag, float64(in.Lag), labels...)
			if emit(inputIdle, flag(in.Idle), labels...); !in.Time.IsZero() {
				emit(inputTime, seconds(in.Time), labels...)
			}
		}
	}
	for phase, count := range phases {
		emit(tasks, count, app, phase)
	}
	for m, value := range map[*metric]float64{
		ready: flag(s.Ready), commits: float64(s.Commits), commitSeconds: s.CommitTime.Seconds(), recoveries: float64(s.Recoveries),
		deadLetters: float64(s.DeadLetters), late: float64(s.Late), toRestore: float64(left),
	} {
		emit(m, value, app)
	}
	for _, step := range s.Steps {
		labels := []string{app, strconv.Itoa(step.ID), strings.ReplaceAll(step.Label, `"`, "")}
		if emit(stepRecords, float64(step.Records), labels...); !step.Time.IsZero() {
			emit(stepTime, seconds(step.Time), labels...)
		}
	}
}

func collectBroker(emit emitter, s broker.Stats) {
	emit(connections, float64(s.Connections))
	emit(appendedBytes, float64(s.AppendedBytes))
	for _, t := range s.Topics {
		emit(partitions, float64(t.Partitions), t.Name)
		emit(topicBytes, float64(t.Bytes), t.Name)
		emit(topicOffsets, float64(t.Offsets), t.Name)
		emit(topicUnstable, float64(t.Unstable), t.Name)
	}
}

// collectGroups leaves them out if it cannot tell, since a missing figure is safer than a wrong one.
func collectGroups(emit emitter, a *admin.Admin) {
	ctx, cancel := context.WithTimeout(context.Background(), groupsTimeout)
	defer cancel()
	groups, err := a.Groups(ctx)
	if err != nil {
		return
	}
	for _, g := range groups {
		lags := map[string]int64{}
		for _, p := range g.Offsets {
			lags[p.Topic] += p.Lag
		}
		for topic, lag := range lags {
			emit(groupLag, float64(lag), g.Name, topic)
		}
		emit(groupMembers, float64(len(g.Members)), g.Name)
	}
}

func seconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
