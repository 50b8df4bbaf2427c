package log

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/broker/internal/buffers"
)

type copyingSink struct{ bytes.Buffer }

func (s *copyingSink) Give(data []byte, buffer *buffers.Buffer) error {
	defer buffer.Release()
	_, err := s.Write(data)
	return err
}

func TestAReadAheadIsFinishedWhenAnOlderViewSendsTheSameBytes(t *testing.T) {
	f, finished := new(file), false
	read := &diskRead{wait: func() (int, error) { finished = true; return 0, nil }}
	l := &Log{ahead: readAhead{reads: map[place]*diskRead{{f, 100}: read}}}
	v := &view{partition: &Partition{log: l}, segment: &segment{file: f}, written: 100, tail: []byte("tail")}
	var sink copyingSink
	require.NoError(t, (&Span{view: v, from: 100, to: 104}).Send(&sink))
	require.Equal(t, "tail", sink.String())
	l.ahead.close()
	require.True(t, finished)
}
