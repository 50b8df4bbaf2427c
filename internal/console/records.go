package console

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin"
	"github.com/millrace-io/millrace/internal/deadletter"
	"github.com/millrace-io/millrace/internal/records"
	"github.com/millrace-io/millrace/serde/transcode"
)

const pageSize, maxShownBytes = 50, 16 << 10

// A field is a key, a value or a header as the page shows it. It travels as text, since a browser would round JSON's numbers.
type field struct {
	Name     string `json:"name,omitempty"`
	Kind     string `json:"kind"` // null, text, json, schema or binary
	Text     string `json:"text"`
	Indented string `json:"indented,omitempty"`
	Bytes    int    `json:"bytes"`
	Cut      bool   `json:"cut,omitempty"`
}

func showField(data []byte, decoded bool) field {
	f := field{Kind: "text", Bytes: len(data), Cut: len(data) > maxShownBytes}
	shown := data[:min(len(data), maxShownBytes)]
	switch f.Text = string(shown); {
	case data == nil:
		f.Kind = "null"
	case !utf8.Valid(data) || bytes.ContainsFunc(shown, func(c rune) bool { return c < '\t' }):
		f.Kind, f.Text, f.Indented = "binary", hex.EncodeToString(shown[:min(len(shown), 128)]), hex.Dump(shown)
	case decoded:
		f.Kind, f.Indented = "schema", indent(shown)
	case json.Valid(shown):
		f.Kind, f.Indented = "json", indent(shown)
	}
	return f
}

// indent leaves what is not JSON as it is, and what is nested so deep that spaces would swamp it.
func indent(text []byte) string {
	var out bytes.Buffer
	if json.Indent(&out, text, "", "  ") != nil || out.Len() > 20*len(text) {
		return string(text)
	}
	return out.String()
}

type record struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Offset    int64   `json:"offset"`
	Time      int64   `json:"time"`
	Key       field   `json:"key"`
	Value     field   `json:"value"`
	Headers   []field `json:"headers"`
}

func showRecord(viewer records.Viewer, r *kgo.Record) record {
	shown := record{r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), showField(viewer.Keys.Readable(r, r.Key)), showField(viewer.Values.Readable(r, r.Value)), []field{}}
	for _, h := range r.Headers[:min(len(r.Headers), 100)] {
		header := showField(h.Value, false)
		header.Name = h.Key
		shown.Headers = append(shown.Headers, header)
	}
	return shown
}

// search reads the parameters partition, from, at and contains.
func search(r *http.Request, topic string, viewer records.Viewer) (admin.Search, error) {
	s := admin.Search{Topic: topic, Limit: pageSize}
	if text := r.FormValue("partition"); text != "" {
		partition, err := strconv.ParseInt(text, 10, 32)
		if s.Partitions = []int32{int32(partition)}; err != nil {
			return s, badRequest{fmt.Errorf("%q is not a partition's number", text)}
		}
	}
	switch at := strings.TrimSpace(r.FormValue("at")); r.FormValue("from") {
	case "oldest":
		s.From = new(admin.Earliest())
	case "offset":
		offset, err := strconv.ParseInt(strings.ReplaceAll(at, ",", ""), 10, 64)
		if s.From = new(admin.AtOffset(offset)); err != nil {
			return s, badRequest{fmt.Errorf("%q is not an offset", at)}
		}
	case "time":
		t, err := admin.ParseTime(at, time.Now())
		if s.From = new(admin.AtTime(t)); err != nil {
			return s, badRequest{err}
		}
	}
	if wanted := []byte(r.FormValue("contains")); len(wanted) > 0 {
		s.Match = func(r *kgo.Record) bool {
			key, _ := viewer.Keys.Readable(r, r.Key)
			value, _ := viewer.Values.Readable(r, r.Value)
			return bytes.Contains(key, wanted) || bytes.Contains(value, wanted) ||
				slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool { return bytes.Contains(h.Value, wanted) })
		}
	}
	return s, nil
}

func (s Sources) browse(r *http.Request, topic string, show func(records.Viewer, *kgo.Record) any) (any, error) {
	viewer := records.NewViewer(r.Context(), s.Registry, topic, transcode.Plain)
	wanted, err := search(r, topic, viewer)
	if err != nil {
		return nil, err
	}
	page, cut, err := s.Admin.Browse(r.Context(), wanted)
	shown := []any{}
	for _, found := range page {
		shown = append(shown, show(viewer, found))
	}
	return map[string]any{"records": shown, "cut": cut, "full": len(page) == pageSize}, err
}

func (s Sources) records(r *http.Request) (any, error) {
	return s.browse(r, r.FormValue("topic"), func(viewer records.Viewer, found *kgo.Record) any { return showRecord(viewer, found) })
}

func (s Sources) letters(r *http.Request) (any, error) {
	app := r.FormValue("app")
	read, err := s.Admin.LetterReader(r.Context(), app)
	if err != nil {
		return nil, err
	}
	return s.browse(r, deadletter.Topic(app).Name, func(viewer records.Viewer, found *kgo.Record) any {
		l := read(found)
		return struct {
			record
			Number int64  `json:"number"`
			At     int64  `json:"at"`
			Step   string `json:"step"`
			Cause  string `json:"cause"`
			Resent bool   `json:"resent"`
		}{showRecord(viewer, l.Original()), l.Number, l.At.UnixMilli(), l.Step, cmp.Or(l.Cause, "unknown"), l.Resent}
	})
}
