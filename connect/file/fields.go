package file

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/millrace-io/millrace/connect/internal/field"
)

// KeyField is [Key] for JSON lines: the key is the text of the field at a path such as "user.id".
func KeyField(path string) Option { return Key(picker(path)) }

// TimeField is [Time] for JSON lines. The field is an RFC 3339 time, with its zone, or Unix milliseconds.
func TimeField(path string) Option {
	pick := picker(path)
	return Time(func(line []byte) (time.Time, error) {
		text, err := pick(line)
		if err != nil {
			return time.Time{}, err
		}
		// A smaller number is more likely seconds.
		if ms, err := strconv.ParseInt(string(text), 10, 64); err == nil && (ms == 0 || ms >= 1e11) {
			return time.UnixMilli(ms), nil
		}
		t, err := time.Parse(time.RFC3339, string(bytes.Replace(bytes.ToUpper(text), []byte(" "), []byte("T"), 1)))
		if err != nil {
			return t, fmt.Errorf("%.40q is neither such as 2016-06-27T00:00:11Z nor Unix milliseconds", text)
		}
		return t, nil
	})
}

func picker(path string) func(line []byte) ([]byte, error) {
	return func(line []byte) ([]byte, error) {
		if err := field.Check(line); err != nil {
			return nil, fmt.Errorf("the line is %w", err)
		}
		value := field.Get(line, path)
		if !field.IsScalar(value) {
			return nil, fmt.Errorf("the field %q is missing, or not a string or a number", path)
		}
		return field.Text(value), nil
	}
}
