package manifest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzAPlanCanFollowItself also shows that no file makes the parser or the comparison panic.
func FuzzAPlanCanFollowItself(f *testing.F) {
	f.Add([]byte(`{"format":1,"inputs":["in"],"stores":[{"name":"n","kind":"Count","key":"string","repartitions":["n"],` +
		`"values":[{"serde":"JSON","fields":{"$":"struct","$.N":"int64"}}]}],"repartitions":[{"name":"n","stores":["n"]}]}`))
	f.Add([]byte(`{"format":2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = new(Manifest).Apply([]byte(skipPrefix), data)
		p, err := ParsePlan(data)
		if err != nil {
			return
		}
		again, err := ParsePlan(p.JSON())
		require.NoError(t, err)
		require.Equal(t, p.JSON(), again.JSON())
		changes := (&Deployed{Plan: *p}).Compare(again)
		if len(p.Stores) < 2 && len(p.Repartitions) < 2 { // more may share a name, as no topology's do
			require.Empty(t, changes)
		}
	})
}
