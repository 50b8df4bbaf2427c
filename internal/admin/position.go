package admin

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/kafka"
)

// A Position names a place in each partition of a topic. The zero Position is the earliest.
type Position struct {
	kind   positionKind
	number int64
}

type positionKind int

const (
	fromStart positionKind = iota
	fromEnd
	fromCurrent
	atOffset
	atTime
)

func Earliest() Position             { return Position{} }
func Latest() Position               { return Position{kind: fromEnd} }
func BeforeEnd(n int64) Position     { return Position{fromEnd, n} }
func Shifted(by int64) Position      { return Position{fromCurrent, by} }
func AtOffset(offset int64) Position { return Position{atOffset, offset} }
func AtTime(t time.Time) Position    { return Position{atTime, max(t.UnixMilli(), 0)} }

// Locate returns the offset of a position in each span, or the nearest within it. A shift starts from current.
func (a *Admin) Locate(ctx context.Context, topic string, spans map[int32]kafka.Span, p Position, current map[int32]int64) (map[int32]int64, error) {
	offsets := map[int32]int64{}
	if p.kind == atTime {
		err := settle(ctx, func() error {
			found, err := a.Kafka.ListOffsetsAfterMilli(ctx, p.number, topic)
			for partition := range spans {
				offsets[partition] = found[topic][partition].Offset
			}
			if err != nil {
				return err
			}
			return found.Error()
		})
		if err != nil {
			return nil, fmt.Errorf("look up a time in topic %q: %w", topic, err)
		}
	}
	for partition, span := range spans {
		offset := offsets[partition]
		switch p.kind {
		case fromStart:
			offset = span.Start
		case fromEnd:
			offset = span.End - p.number
		case atOffset:
			offset = p.number
		case fromCurrent:
			at, ok := current[partition]
			if !ok {
				return nil, fmt.Errorf("there is no offset to shift in partition %d of topic %q", partition, topic)
			}
			offset = at + min(p.number, span.End)
		case atTime:
			if offset < 0 {
				offset = span.End
			}
		}
		offsets[partition] = min(max(offset, span.Start), span.End)
	}
	if p.kind != atTime {
		return offsets, nil
	}
	// A broker's answer is only a lower bound. It counts transactions' markers, whose times are the clock's and so lie
	// after those of replayed history.
	inTime := Search{Topic: topic, Limit: 1, Match: func(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= p.number }}
	found, err := a.first(ctx, inTime, spans, offsets)
	for partition, span := range spans {
		if offsets[partition] = span.End; len(found[partition]) > 0 {
			offsets[partition] = found[partition][0].Offset
		}
	}
	return offsets, err
}

var (
	daysAndRest = regexp.MustCompile(`^(\d{1,5})d(.*)$`)
	unixTime    = regexp.MustCompile(`^(\d{10}|\d{12,13})$`)
)

// ParsePeriod reads a duration that may start with days, such as 90m or 2d12h.
func ParsePeriod(text string) (time.Duration, error) {
	days, rest := 0, strings.ToLower(strings.TrimPrefix(strings.TrimSpace(text), "-"))
	if parts := daysAndRest.FindStringSubmatch(rest); parts != nil {
		days, _ = strconv.Atoi(parts[1]) // five digits at most
		rest = "0s" + parts[2]
	}
	d, err := time.ParseDuration(rest)
	if d += time.Duration(days) * 24 * time.Hour; err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a period such as 90s, 15m, 2h or 7d", text)
	}
	return d, nil
}

// ParseTime reads an ISO 8601 date or time, which is UTC unless it names an offset, a Unix time in seconds or
// milliseconds, or a period before now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if unixTime.MatchString(text) {
		n, _ := strconv.ParseInt(text, 10, 64) // thirteen digits at most
		if len(text) == 10 {
			n *= 1000
		}
		return time.UnixMilli(n).UTC(), nil
	}
	iso := strings.ReplaceAll(strings.Replace(strings.ToUpper(text), " ", "T", 1), " ", "")
	for _, clock := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"", "UTC", "Z07:00", "Z0700", "Z07"} {
			if t, err := time.Parse(time.DateOnly+clock+zone, iso); err == nil {
				return t.UTC(), nil
			}
		}
	}
	if ago, err := ParsePeriod(text); err == nil && text != "0" {
		return now.Add(-ago).UTC(), nil
	}
	return time.Time{}, fmt.Errorf("%q is not a time: write 2026-03-01, 2026-03-01T14:30:00Z (UTC unless it names an offset), Unix milliseconds, or a period ago such as 2h", text)
}
