package admin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var now = time.Date(2026, 3, 10, 0, 0, 0, 0, time.UTC)

func TestTimesAsPeopleTypeThem(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-01T00:00:00Z": {"2026-03-01", " 2026-03-01 ", "9d", "-216h", "8D24h", "1772323200", "1772323200000"},
		"2026-03-01T14:30:00Z": {"2026-03-01T14:30:00Z", "2026-03-01t14:30z", "2026-03-01 14:30", "2026-03-01 14:30:00.000 UTC", "2026-03-01 15:30 +0100", "2026-03-01T09:30-05"},
	} {
		for _, text := range spellings {
			got, err := ParseTime(text, now)
			require.NoError(t, err)
			require.Equal(t, want, got.Format(time.RFC3339), text)
		}
	}
	for _, ambiguous := range []string{"01/02/2026", "20260301", "14:30", "0", "", "2026-03-01 14:30 CST"} {
		_, err := ParseTime(ambiguous, now)
		require.ErrorContains(t, err, "is not a time", ambiguous)
	}
}

func FuzzParsePeriod(f *testing.F) {
	f.Add("2d12h")
	f.Add("99999d2000000h")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseTime(text, now)
		if d, err := ParsePeriod(text); err == nil {
			require.GreaterOrEqual(t, d, time.Duration(0))
		}
	})
}
