package file_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace-io/millrace/connect/file"
	"github.com/millrace-io/millrace/internal/connecttest"
)

func save(t testing.TB, path, content string) string {
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func temp(t testing.TB, content string) string {
	return save(t, filepath.Join(t.TempDir(), "in.txt"), content)
}

func packed(content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return b.String()
}

func utf16(order unicode.Endianness, content string) string {
	out, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(content)
	return out
}

// numbered returns each record as "line number:value".
func numbered(rig *connecttest.Rig) (all []string) {
	for _, r := range rig.Records() {
		all = append(all, fmt.Sprintf("%s:%s", r.Headers[1].Value, r.Value))
	}
	return all
}

var spellings = map[string]struct {
	content string
	lines   [3]int
}{
	"clean":           {"café\n naïve \n日本\n", [3]int{1, 2, 3}},
	"no last newline": {"café\n naïve \n日本", [3]int{1, 2, 3}},
	"BOM and CRLF":    {"\ufeffcafé\r\n naïve \r\n日本\r\n", [3]int{1, 2, 3}},
	"CR":              {"café\r naïve \r日本\r", [3]int{1, 2, 3}},
	"blank lines":     {"\ufeff\n\r\ncafé\n \t\n naïve \r\r\n日本\n\n  ", [3]int{3, 5, 6}},
	"joined files":    {"\ufeffcafé\n\ufeff naïve \n日本\n", [3]int{1, 2, 3}},
	"UTF-16LE":        {utf16(unicode.LittleEndian, "café\r\n naïve \r\n日本\r\n"), [3]int{1, 2, 3}},
	"UTF-16BE":        {utf16(unicode.BigEndian, "café\n naïve \n日本"), [3]int{1, 2, 3}},
	"gzip":            {packed("\ufeffcafé\r\n naïve ") + packed("\r\n日本"), [3]int{1, 2, 3}},
}

func TestEverySpellingReadsTheSame(t *testing.T) {
	t.Parallel()
	addr := connecttest.New(t).Cluster.Brokers[0]
	for name, tc := range spellings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := []string{fmt.Sprint(tc.lines[0], ":café"), fmt.Sprint(tc.lines[1], ": naïve "), fmt.Sprint(tc.lines[2], ":日本")}
			rig, path := connecttest.On(t, addr), temp(t, tc.content)
			rig.Finish(file.Lines(path, rig.Topic))
			require.Zero(t, rig.Finish(file.Lines(temp(t, spellings["clean"].content), rig.Topic)).Records)
			require.Equal(t, want, numbered(rig))
		})
	}
}

func TestAFileIsKnownByItsLines(t *testing.T) {
	t.Parallel()
	rig, path := connecttest.New(t), temp(t, "")
	var want []string
	for _, step := range []struct {
		rule, content string
		adds          []string
	}{
		{"an empty file", "", nil},
		{"a new file, with a repeated line", "h\na\na", []string{"1:h", "2:a", "3:a"}},
		{"the same again", "h\na\na", nil},
		{"grown by a line ending", "h\na\na\n", nil},
		{"grown by lines", "h\na\na\n\nb\n{\"half", []string{"5:b", "6:{\"half"}},
		{"its last line finished", "h\na\na\n\nb\n{\"half\":1}\nc\n", []string{"6:{\"half\":1}", "7:c"}},
		{"another file with the same first line and size", "h\nx\na\n\nb\n{\"half\":1}\nc\n", []string{"1:h", "2:x", "3:a", "5:b", "6:{\"half\":1}", "7:c"}},
		{"the first file as it once was", "h\na\na", nil},
		{"a short file", "z\n", []string{"1:z"}},
		{"one that only starts with the same letter", "zz\n", []string{"1:zz"}},
	} {
		rig.Finish(file.Lines(save(t, path, step.content), rig.Topic))
		want = append(want, step.adds...)
		require.Equal(t, want, numbered(rig), step.rule)
	}
}

func TestFilesOfOneRunAreKnownToEachOther(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	paths := []string{temp(t, "a\nb\n"), temp(t, "c\nd\n"), temp(t, "a\nb\ne\n"), temp(t, "c\nd\n"), temp(t, "a\nb\ne\nf\n")}
	for range 2 {
		rig.Finish(file.LinesOf(paths, rig.Topic))
		require.Equal(t, []string{"a", "b", "c", "d", "e", "f"}, rig.Values())
	}
}

func TestBadLinesBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	longest := strings.Repeat("x", file.MaxLineBytes)
	path := temp(t, "a\n"+longest+"\n"+longest+"y\n"+strings.Repeat(longest, 3)+"\r\ncaf\xe9\nb\n"+longest+longest)
	rig.Finish(file.Lines(path, rig.Topic))
	rig.Finish(file.Lines(path, rig.Topic))
	require.Equal(t, []string{"1:a", "2:" + longest, "6:b"}, numbered(rig))
	var causes []string
	for _, l := range rig.Letters() {
		require.Equal(t, "in.txt", string(l.Header(file.NameHeader)))
		causes = append(causes, l.Cause)
	}
	require.Equal(t, []string{
		"in.txt, line 3: the line is longer than 980000 bytes",
		"in.txt, line 4: the line is longer than 980000 bytes",
		"in.txt, line 5: the line is not UTF-8 text; save the file as UTF-8",
		"in.txt, line 7: the line is longer than 980000 bytes",
	}, causes)
}

func TestKeyAndTime(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	key := file.Key(func(line []byte) ([]byte, error) {
		if key, _, ok := bytes.Cut(line, []byte(" ")); ok {
			return key, nil
		}
		return nil, errors.New("no space")
	})
	when := file.Time(func(line []byte) (time.Time, error) { return time.Parse(time.DateOnly, string(line[2:])) })
	rig.Finish(file.Lines(temp(t, "a 2016-06-27\nb\nc never\nd 2999-01-01\n"), rig.Topic, key, when))
	records := rig.Records()
	require.Len(t, records, 1)
	require.Equal(t, "a 2016-06-27", string(records[0].Key)+" "+records[0].Timestamp.UTC().Format(time.DateOnly))
	require.Len(t, rig.Letters(), 3)
}

func many(lines int) string {
	var b strings.Builder
	for i := range lines {
		fmt.Fprintf(&b, "line %d of a file that takes several transactions\n", i)
	}
	return b.String()
}

func TestUnreadableFilesAreErrorsAndWriteNothing(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	whole := packed(many(50_000))
	wrongSum := []byte(whole)
	wrongSum[len(wrongSum)-6]++
	require.ErrorIs(t, rig.Try(file.Lines(filepath.Join(t.TempDir(), "absent"), rig.Topic)), os.ErrNotExist)
	require.ErrorContains(t, rig.Try(file.Lines(t.TempDir(), rig.Topic)), "not a regular file")
	for _, content := range []string{whole[:5], whole[:200], whole[:len(whole)-1], string(wrongSum)} {
		require.ErrorContains(t, rig.Try(file.Lines(temp(t, content), rig.Topic)), "in.txt: the gzip file is cut short or damaged")
	}
	require.Empty(t, rig.Records())
}

func TestKeyAndTimeFields(t *testing.T) {
	t.Parallel()
	rig := connecttest.New(t)
	path := temp(t, `{"u":{"id":7},"t":"2016-06-27T02:00:00+02:00"}
{"u":{"id":"7"},"t":1466985600000}
{"u":{"id":7},"t":"2016-06-27 00:00:00z"}
{"u":{"id":7},"t":1466985600}
{"u":{"id":7},"t":"2016-06-27 00:00:00"}
{"u":{},"t":0}
{"u":`)
	rig.Finish(file.Lines(path, rig.Topic, file.KeyField("u.id"), file.TimeField("t")))
	var got []string
	for _, r := range rig.Records() {
		got = append(got, fmt.Sprintf("%s@%d", r.Key, r.Timestamp.Unix()))
	}
	require.Equal(t, []string{"7@1466985600", "7@1466985600", "7@1466985600"}, got)
	require.Len(t, rig.Letters(), 4)
}
