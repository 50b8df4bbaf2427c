package faults

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-io/millrace/internal/manifest"
	"github.com/millrace-io/millrace/serde"
	"github.com/millrace-io/millrace/serde/avro"
	"github.com/millrace-io/millrace/streams"
)

type stream = streams.Stream[string, string]

func version(build func(*streams.Topology, stream)) *streams.Topology {
	t := streams.NewTopology()
	build(t, in.Stream(t))
	return t
}

func TestARollingUpgradeAddsStepsAndIsRolledBack(t *testing.T) {
	s := newSite(t)
	s.config.Partitions = 2
	s.send("in", keys(10, "v")...)
	old := s.start(counting())
	s.awaitCounts(10, 1)
	next := s.start(version(func(_ *streams.Topology, in stream) {
		in.Filter(func(v string) bool { return v != "ignored" }).Count("count").Changes().To(counts)
		streams.KeyBy(in, strings.ToUpper).Count("extra")
	}), s.elsewhere)
	s.await("the new version's turn", func() bool { return next.tasks("running") == 4 })
	require.Zero(t, old.tasks("running"))
	s.send("in", append(keys(10, "ignored"), keys(10, "v")...)...)
	s.awaitCounts(10, 2)
	require.NoError(t, next.stop())
	s.send("in", keys(10, "v")...)
	s.awaitCounts(10, 3)

	m, err := manifest.Read(t.Context(), s.config.Cluster, app)
	require.NoError(t, err)
	require.Equal(t, "extra", m.Deployed.Dormant[0].Name)
	require.Equal(t, []string{changelog, "app-extra-changelog", "app-extra-repartition"}, m.Deployed.Internal)
}

func windowed(name string, size time.Duration, retired ...string) *streams.Topology {
	return version(func(t *streams.Topology, in stream) {
		in.Window(streams.Tumbling(size).Grace(0)).Count(name).Changes().To(counts)
		t.Retire(retired...)
	})
}

func TestAnotherWindowSizeIsRefusedWithTheWayOut(t *testing.T) {
	s := newSite(t)
	s.send("in", "k=v")
	old := s.start(windowed("count", time.Minute))
	s.awaitCounts(1, 1)
	err := s.drain(windowed("count", time.Hour), s.elsewhere)
	require.ErrorIs(t, err, streams.ErrUpgrade)
	require.Regexp(t, `1m0s.*1h0m0s.*a new name and call Retire\("count"\)`, err)
	require.Equal(t, 1, old.tasks("running"), "the version that runs is not disturbed")
	require.NoError(t, old.stop())

	require.ErrorContains(t, s.drain(windowed("hourly", time.Hour)), "looks like a renaming")
	require.NoError(t, s.drain(windowed("hourly", time.Hour, "count")))
	require.ErrorIs(t, s.drain(windowed("count", time.Hour, "hourly")), streams.ErrUpgrade, "the old changelog is still there")
	require.NoError(t, s.drain(windowed("count", time.Minute)), "a roll-back")
}

func TestAStoreWithoutStateMayChange(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.drain(counting()))
	require.NoError(t, s.drain(windowed("count", time.Hour)))
}

func TestARepartitionTopicCannotGoWithUnreadRecords(t *testing.T) {
	s := newSite(t)
	moved := version(func(_ *streams.Topology, in stream) { in.Repartition("moved", 0).To(out) })
	direct := version(func(_ *streams.Topology, in stream) { in.To(out) })
	require.NoError(t, s.drain(moved))
	stuck := version(func(_ *streams.Topology, in stream) {
		streams.TryMap(in.Repartition("moved", 0), func(v string) (string, error) {
			return "", errors.New("not yet")
		}).To(out)
	})
	s.send("in", "k=v")
	require.ErrorContains(t, s.drain(stuck), "not yet")
	require.ErrorContains(t, s.drain(direct), "-drain first")
	require.NoError(t, s.drain(moved))
	require.NoError(t, s.drain(direct))
	require.Equal(t, []string{"k=v"}, s.read("out"))
}

func TestASortedTopicIsDrainedBeforeItsOrderIsGivenUp(t *testing.T) {
	s := newSite(t)
	sorted := version(func(_ *streams.Topology, in stream) {
		streams.TryMap(in.Repartition("moved", 0).Dedupe("once", time.Second), func(v string) (string, error) {
			if v == "bad" {
				return "", errors.New("not this one")
			}
			return v, nil
		}).To(out)
	})
	plain := version(func(_ *streams.Topology, in stream) { in.Repartition("moved", 0).To(out) })
	s.send("in", "a=bad", "b=v")
	stopped := s.drain(sorted)
	require.ErrorContains(t, stopped, "not this one")
	require.ErrorContains(t, s.drain(plain), "-drain first")
	s.skip(stopped)
	require.NoError(t, s.drain(sorted))
	require.NoError(t, s.drain(plain))
	require.Equal(t, []string{"b=v"}, s.read("out"))
	require.Len(t, s.letters(), 1)
}

func keeping[A any](values serde.Serde[A]) *streams.Topology {
	return version(func(_ *streams.Topology, in stream) {
		streams.Aggregate(in, "kept", streams.Fold(func(a A, _ string) A { return a })).WithSerde(values)
	})
}

func keepingJSON[A any]() *streams.Topology { return keeping(serde.JSON[A]()) }

func keyed[K comparable]() *streams.Topology {
	return version(func(_ *streams.Topology, in stream) {
		streams.KeyBy(in, func(string) (k K) { return k }).Count("count")
	})
}

func TestWhichChangesAreSafe(t *testing.T) {
	type line struct{ Price int32 }
	type order struct {
		Total int64
		Lines []line
		Next  *order
	}
	type one struct{ N int32 }
	for name, tc := range map[string]struct {
		old, next *streams.Topology
		refusal   string
	}{
		"the same":         {keepingJSON[order](), keepingJSON[order](), ""},
		"a type's name":    {keepingJSON[one](), keepingJSON[struct{ N int32 }](), ""},
		"a field more":     {keepingJSON[one](), keepingJSON[struct{ N, M int32 }](), ""},
		"a field less":     {keepingJSON[struct{ N, M int32 }](), keepingJSON[one](), ""},
		"a wider field":    {keepingJSON[one](), keepingJSON[struct{ N *int64 }](), ""},
		"a narrower field": {keepingJSON[struct{ N int64 }](), keepingJSON[one](), "$.N was int64 and is now int32"},
		"a field's name":   {keepingJSON[[]line](), keepingJSON[[]one](), "$[].Price is gone and $[].N is new"},
		"a name that a tag keeps": {keepingJSON[one](), keepingJSON[struct {
			M int32 `json:"N"`
		}](), ""},
		"another kind of value":     {keepingJSON[one](), keepingJSON[[]one](), "were struct and are now list"},
		"another serde":             {keeping(serde.Int64()), keeping(serde.BigEndian[int64]()), "its serde was"},
		"a serde that writes alike": {keeping(serde.Int64()), keepingJSON[int64](), ""},
		"a registry's serde":        {keepingJSON[one](), keeping(avro.Of[one]()), "was JSON and is now registry avro"},
		"a key's type":              {keyed[int32](), keyed[int64](), "its key was"},
		"a new key for a store":     {counting(), keyed[string](), "may part keys from their state"},
	} {
		var plans [2]*manifest.Plan
		for i, topology := range []*streams.Topology{tc.old, tc.next} {
			data, err := topology.Plan()
			require.NoError(t, err, name)
			plans[i], err = manifest.ParsePlan(data)
			require.NoError(t, err, name)
		}
		refusals := ""
		for _, change := range (&manifest.Deployed{Plan: *plans[0]}).Compare(plans[1]) {
			if change.Verdict != manifest.Safe {
				refusals += change.Text
			}
		}
		require.Contains(t, refusals, tc.refusal, name)
		require.Equal(t, tc.refusal == "", refusals == "", "%s: %s", name, refusals)
	}
}
