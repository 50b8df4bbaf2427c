package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/streams/streamstest"
)

func TestCountsSurviveARestart(t *testing.T) {
	d := streamstest.New(t, topology())
	in, out := streamstest.Open(d, lines), streamstest.Open(d, counts)

	in.SendUnkeyed("The race, the wheel")
	d.Restart()
	in.SendUnkeyed("the wheel!")

	require.Equal(t, map[string]int64{"the": 3, "race": 1, "wheel": 2}, out.Table())
}
