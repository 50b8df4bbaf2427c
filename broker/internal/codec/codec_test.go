package codec

import (
	"testing"

	"github.com/stretchr/testify/require"
)

type sample struct {
	number int64
	flag   bool
	id     [16]byte
	list   []string
	table  map[int32][]byte
}

func (s *sample) code(c *Coder) {
	c.Int64s(&s.number)
	c.Bool(&s.flag)
	c.ID(&s.id)
	Slice(c, &s.list, func(text *string, c *Coder) { c.String(text) })
	Map(c, &s.table, func(key *int32, value *[]byte) {
		Int(c, key)
		c.Bytes(value)
	})
}

func FuzzWhatIsReadCanBeWrittenAndReadAgain(f *testing.F) {
	var seed Coder
	(&sample{-1 << 63, true, [16]byte{9}, []string{"", "a"}, map[int32][]byte{-1: {1}, 2: {}}}).code(&seed)
	for length := range len(seed.Data) + 1 {
		f.Add(seed.Data[:length])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second sample
		reader, writer := Reader(data), new(Coder)
		if first.code(reader); reader.Err() != nil {
			return
		}
		first.code(writer)
		require.LessOrEqual(t, len(writer.Data), len(data))
		second.code(Reader(writer.Data))
		require.Equal(t, first, second)
	})
}
