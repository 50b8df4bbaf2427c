package log

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/refusal"
)

// A Setting is one of Kafka's topic settings.
type Setting struct {
	Default string
	Type    kmsg.ConfigType
	least   int64
	choices []string
}

const (
	forever = "9223372036854775807"
	// maxSegmentBytes caps segment.bytes: a segment is indexed when first read, and is the unit of deletion.
	maxSegmentBytes = 64 << 20
)

func long(value string, least int64) Setting {
	return Setting{Default: value, Type: kmsg.ConfigTypeLong, least: least}
}

func integer(value string, least int64) Setting {
	return Setting{Default: value, Type: kmsg.ConfigTypeInt, least: least}
}

func oneOf(kind kmsg.ConfigType, choices ...string) Setting {
	return Setting{Default: choices[0], Type: kind, choices: choices}
}

var off = oneOf(kmsg.ConfigTypeBoolean, "false", "true")

// Settings are the topic settings by name. Those that parseSettings does not read are kept and have no effect.
var Settings = map[string]Setting{
	"cleanup.policy":                          oneOf(kmsg.ConfigTypeList, "delete", "compact"),
	"compression.gzip.level":                  integer("-1", -1),
	"compression.lz4.level":                   integer("9", 1),
	"compression.type":                        oneOf(kmsg.ConfigTypeString, "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
	"compression.zstd.level":                  integer("3", -131072),
	"delete.retention.ms":                     long("86400000", 0),
	"file.delete.delay.ms":                    long("60000", 0),
	"flush.messages":                          long("1", 1),
	"flush.ms":                                long("0", 0),
	"follower.replication.throttled.replicas": {Type: kmsg.ConfigTypeList},
	"index.interval.bytes":                    integer("4096", 0),
	"leader.replication.throttled.replicas":   {Type: kmsg.ConfigTypeList},
	"local.retention.bytes":                   long("-2", -2),
	"local.retention.ms":                      long("-2", -2),
	"max.compaction.lag.ms":                   long(forever, 1),
	"max.message.bytes":                       integer("1048588", 0),
	"message.downconversion.enable":           off,
	"message.format.version":                  {Default: "3.0-IV1", Type: kmsg.ConfigTypeString},
	"message.timestamp.after.max.ms":          long("3600000", 0),
	"message.timestamp.before.max.ms":         long(forever, 0),
	"message.timestamp.difference.max.ms":     long(forever, 0),
	"message.timestamp.type":                  oneOf(kmsg.ConfigTypeString, "CreateTime", "LogAppendTime"),
	"min.cleanable.dirty.ratio":               {Default: "0.5", Type: kmsg.ConfigTypeDouble},
	"min.compaction.lag.ms":                   long("0", 0),
	"min.insync.replicas":                     integer("1", 1),
	"preallocate":                             off,
	"remote.log.copy.disable":                 off,
	"remote.log.delete.on.disable":            off,
	"remote.storage.enable":                   oneOf(kmsg.ConfigTypeBoolean, "false"),
	"retention.bytes":                         long("-1", math.MinInt64),
	"retention.ms":                            long("604800000", -1),
	"segment.bytes":                           integer(strconv.Itoa(maxSegmentBytes), 14),
	"segment.index.bytes":                     integer("10485760", 4),
	"segment.jitter.ms":                       long("0", 0),
	"segment.ms":                              long("604800000", 1),
	"unclean.leader.election.enable":          off,
}

// SplitList returns the items of a setting that is a list.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
}

// CheckSettings refuses unknown names and bad values.
func CheckSettings(values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		setting, ok := Settings[name]
		if !ok {
			return refusal.New(kerr.InvalidConfig, "%q is not a topic setting", name)
		}
		if want := setting.check(strings.TrimSpace(values[name])); want != "" {
			return refusal.New(kerr.InvalidConfig, "%s must be %s, not %q", name, want, values[name])
		}
	}
	if s := parseSettings(values); s.minLagMillis > s.maxLagMillis {
		return refusal.New(kerr.InvalidConfig, "min.compaction.lag.ms must not exceed max.compaction.lag.ms")
	}
	return nil
}

// check returns what a bad value should have been.
func (s Setting) check(value string) (want string) {
	const maxValueBytes = 4096
	if len(value) > maxValueBytes {
		return "shorter"
	}
	items := []string{value}
	switch s.Type {
	case kmsg.ConfigTypeInt, kmsg.ConfigTypeLong:
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < s.least || s.Type == kmsg.ConfigTypeInt && n > math.MaxInt32 {
			return "a whole number in range, from " + strconv.FormatInt(max(s.least, -1), 10) + " up"
		}
	case kmsg.ConfigTypeDouble:
		if f, err := strconv.ParseFloat(value, 64); err != nil || math.IsNaN(f) || f < 0 || f > 1 {
			return "a number from 0 to 1"
		}
	case kmsg.ConfigTypeList:
		items = SplitList(value)
	case kmsg.ConfigTypeBoolean:
		items[0] = strings.ToLower(value)
	default:
	}
	for _, item := range items {
		if s.choices != nil && !slices.Contains(s.choices, item) {
			return strings.Join(s.choices, " or ")
		}
	}
	return ""
}

// settings are a topic's settings, never changed in place.
type settings struct {
	values                      map[string]string // those that were set
	compact, delete             bool
	appendTime                  bool
	retentionSet                bool
	retentionMillis             int64
	retentionBytes              int64
	segmentMillis, segmentBytes int64
	maxBatchBytes               int64
	tombstoneMillis             int64
	minLagMillis, maxLagMillis  int64
	beforeMillis, afterMillis   int64
	dirtyRatio                  float64
}

// parseSettings reads values that have been checked.
func parseSettings(values map[string]string) *settings {
	text := func(name string) string {
		if value, ok := values[name]; ok {
			return strings.TrimSpace(value)
		}
		return Settings[name].Default
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(text(name), 10, 64)
		return n
	}
	policy := SplitList(text("cleanup.policy"))
	ratio, _ := strconv.ParseFloat(text("min.cleanable.dirty.ratio"), 64)
	return &settings{
		values:          values,
		compact:         slices.Contains(policy, "compact"),
		delete:          slices.Contains(policy, "delete"),
		appendTime:      text("message.timestamp.type") == "LogAppendTime",
		retentionSet:    values["retention.ms"] != "",
		retentionMillis: number("retention.ms"),
		retentionBytes:  number("retention.bytes"),
		segmentMillis:   number("segment.ms"),
		segmentBytes:    min(number("segment.bytes"), maxSegmentBytes),
		maxBatchBytes:   number("max.message.bytes"),
		tombstoneMillis: number("delete.retention.ms"),
		minLagMillis:    number("min.compaction.lag.ms"),
		maxLagMillis:    number("max.compaction.lag.ms"),
		beforeMillis:    number("message.timestamp.before.max.ms"),
		afterMillis:     number("message.timestamp.after.max.ms"),
		dirtyRatio:      ratio,
	}
}
