package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millrace-io/millrace/internal/doctest"
)

func TestDocsListEveryMetric(t *testing.T) {
	var text strings.Builder
	text.WriteString("\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, m := range all {
		kind := map[prometheus.ValueType]string{prometheus.GaugeValue: "gauge", prometheus.CounterValue: "counter"}[m.kind]
		fmt.Fprintf(&text, "| `%s` | %s | %s | %s |\n", m.name, kind, strings.Join(m.labels, ", "), m.help)
	}
	doctest.Generated(t, "../../docs/metrics.md", "internal/metrics", text.String())
}
