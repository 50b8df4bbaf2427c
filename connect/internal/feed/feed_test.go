package feed

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := func(status int, header http.Header) error {
			return Refusal(&http.Response{StatusCode: status, Header: header, Body: http.NoBody})
		}
		reset := []string{fmt.Sprint(time.Now().Unix() + 90)}
		for rule, tc := range map[string]struct {
			err     error
			seconds [3]float64 // after 0, 1 and 100 failures
		}{
			"a network error":            {io.EOF, [3]float64{0.25, 0.5, 16}},
			"a server error":             {refused(503, nil), [3]float64{5, 10, 320}},
			"a rate limit":               {refused(429, nil), [3]float64{60, 120, 960}},
			"one that says when it ends": {refused(429, http.Header{"X-Rate-Limit-Reset": reset, "X-Rate-Limit-Remaining": {"0"}}), [3]float64{90, 90, 90}},
			"too many connections":       {refused(429, http.Header{"X-Rate-Limit-Reset": reset, "X-Rate-Limit-Remaining": {"49"}}), [3]float64{60, 120, 960}},
			"Retry-After":                {refused(503, http.Header{"Retry-After": {"2"}}), [3]float64{2, 2, 16}},
		} {
			require.Equal(t, tc.seconds, [3]float64{Delay(tc.err, 0).Seconds(), Delay(tc.err, 1).Seconds(), Delay(tc.err, 100).Seconds()}, rule)
			require.False(t, isFinal(tc.err), rule)
		}
	})
}
