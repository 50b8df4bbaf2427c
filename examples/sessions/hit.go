package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

const timeLayout = "02/Jan/2006:15:04:05 -0700"

// logLine is Apache's and nginx's common format, or the combined one, which adds the referrer and the user agent.
var logLine = regexp.MustCompile(`^\s*([\w.:%-]+)\s+\S+\s+.+?\s+\[([^]]+)\]\s+"(?:[^"\\]|\\.)*"\s+\d{3}\s+(\d+|-)(?:\s+"(?:[^"\\]|\\.)*"\s+"(?:[^"\\]|\\.)*"(?:\s.*)?)?\s*$`)

// A Hit is one line of the log.
type Hit struct {
	Client string
	At     time.Time
	Bytes  int64
}

func (h Hit) Visitor() string { return h.Client }
func (h Hit) When() time.Time { return h.At }

func parseHit(line []byte) (h Hit, err error) {
	fields := logLine.FindSubmatch(line)
	if fields == nil {
		return h, errors.New("it is cut short, or not in the common or combined log format")
	}
	h.Client = string(fields[1])
	if h.At, err = time.Parse(timeLayout, string(fields[2])); err != nil || fields[3][0] == '-' {
		return h, err
	}
	h.Bytes, err = strconv.ParseInt(string(fields[3]), 10, 64)
	return h, err
}

func appendHit(dst []byte, h Hit) ([]byte, error) {
	return fmt.Appendf(dst, `%s - - [%s] "-" 200 %d`, h.Client, h.At.Format(timeLayout), h.Bytes), nil
}
