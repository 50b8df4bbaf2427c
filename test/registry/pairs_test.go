//go:build external

package registry_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-io/millrace/schema/schematest"
)

var seed = flag.Uint64("seed", 1, "the seed of the generated schemas")

func environment(t *testing.T, name string) string {
	require.NotEmpty(t, os.Getenv(name), "%s is not set; run .ci/suites/registry.sh", name)
	return os.Getenv(name)
}

func TestVerdictsEqualJavas(t *testing.T) {
	const count = 15_000 // some are not valid schemas, which the two must also agree on
	var pairs [][2]string
	var input strings.Builder
	for i := uint64(0); len(pairs) < count; i++ {
		if pair := [2]string{generate(*seed, i, 1), generate(*seed, i, 2)}; pair[0] != pair[1] {
			pairs = append(pairs, pair)
			fmt.Fprintf(&input, "%s\t%s\n", pair[0], pair[1])
		}
	}
	java := exec.CommandContext(t.Context(), "java", "-cp", environment(t, "AVRO_CLASSPATH"), "testdata/AvroOracle.java")
	java.Stdin = strings.NewReader(input.String())
	verdicts := strings.Fields(string(must(java.Output())))
	require.Len(t, verdicts, count)

	client := schematest.Registry(t).Client()
	tally := map[string]int{}
	for i, pair := range pairs {
		_, err := client.RegisterSchema(t.Context(), fmt.Sprint(i), sr.Schema{Schema: pair[1]}, -1, -1)
		var result sr.CheckCompatibilityResult
		if err == nil {
			result, err = client.CheckCompatibility(t.Context(), fmt.Sprint(i), -1, sr.Schema{Schema: pair[0]})
		}
		ours := map[bool]string{true: "COMPATIBLE", false: "INCOMPATIBLE"}[result.Is]
		if refusal, ok := errors.AsType[*sr.ResponseError](err); ok && refusal.SchemaError() == sr.ErrInvalidSchema {
			ours = "INVALID"
		} else {
			require.NoError(t, err)
		}
		require.Equal(t, verdicts[i], ours, "reader %s\nwriter %s\n%v %v", pair[0], pair[1], result.Messages, err)
		tally[ours]++
	}
	t.Log(tally)
	require.GreaterOrEqual(t, tally["COMPATIBLE"]+tally["INCOMPATIBLE"], 10_000)
	require.Greater(t, min(tally["COMPATIBLE"], tally["INCOMPATIBLE"]), count/6, "the pairs must tell something")
}

// A generator makes a schema from choices that it shares with its twin, and now and then makes one of its own. Each
// node has its own stream of choices, so that a change in one leaves the others as they are.
type generator struct {
	own     *rand.Rand
	odds    int
	defined []string
}

type choices struct {
	*generator
	shared *rand.Rand
}

func generate(seed, pair, side uint64) string {
	shared := rand.New(rand.NewPCG(seed, pair))
	g := &generator{own: rand.New(rand.NewPCG(seed+side<<32, pair)), odds: 6 + shared.IntN(40)}
	s, _ := choices{g, shared}.typ("", 0, false)
	return string(must(json.Marshal(s)))
}

func (c choices) child() choices {
	return choices{c.generator, rand.New(rand.NewPCG(c.shared.Uint64(), 0))}
}

func (c choices) below(n int) int {
	if v := c.shared.IntN(1 << 20); c.own.IntN(c.odds) != 0 {
		return v % n
	}
	return c.own.IntN(n)
}

func oneOf[T any](c choices, options ...T) T { return options[c.below(len(options))] }

type object = map[string]any

// typ returns a type, and a default that suits it or nil.
func (c choices) typ(namespace string, depth int, inUnion bool) (any, json.RawMessage) {
	kinds := []string{"record", "record", "record", "union", "array", "map", "enum", "fixed", "reference", "primitive", "primitive", "primitive"}
	if depth == 0 {
		kinds = kinds[:5]
	} else if depth > 3 {
		kinds = kinds[6:]
	}
	// Avro 1.12 has no way to name, from inside a namespace, a type that has none. The registry takes 1.11's.
	reachable := slices.DeleteFunc(slices.Clone(c.defined), func(name string) bool { return namespace != "" && !strings.Contains(name, ".") })
	switch kind, c := oneOf(c, kinds...), c.child(); {
	case kind == "record" || kind == "enum" || kind == "fixed":
		return c.named(kind, namespace, depth)
	case kind == "union" && !inUnion:
		return c.union(namespace, depth)
	case kind == "array":
		items, _ := c.typ(namespace, depth+1, false)
		return object{"type": kind, "items": items}, []byte("[]")
	case kind == "map":
		values, _ := c.typ(namespace, depth+1, false)
		return object{"type": kind, "values": values}, []byte("{}")
	case kind == "reference" && len(reachable) > 0:
		return strings.TrimPrefix(oneOf(c, reachable...), namespace+"."), nil
	default:
		p := oneOf(c, [][2]string{
			{`"null"`, "null"}, {`"boolean"`, "true"}, {`"int"`, "1"}, {`"long"`, "1"}, {`"float"`, "1.5"}, {`"double"`, "1"},
			{`"bytes"`, `"b"`}, {`"string"`, `"s"`}, {`{"type":"int","logicalType":"date"}`, "0"},
			{`{"type":"long","logicalType":"timestamp-micros"}`, "0"},
			{fmt.Sprintf(`{"type":"bytes","logicalType":"decimal","precision":9,"scale":%d}`, c.below(3)), `""`},
		}...)
		return json.RawMessage(p[0]), []byte(p[1])
	}
}

func (c choices) union(namespace string, depth int) (any, json.RawMessage) {
	branches := []any{}
	var fallback json.RawMessage
	for range 3 {
		if branch := c.child(); c.below(4) > 0 {
			t, value := branch.typ(namespace, depth+1, true)
			if branches = append(branches, t); fallback == nil || c.shared.IntN(2) == 0 && value != nil {
				fallback = value
			}
		}
	}
	// Java fails on an object as the default of a union that names a record, although the specification allows it.
	if string(fallback) == "{}" && slices.ContainsFunc(branches, func(t any) bool { _, named := t.(string); return named }) {
		return branches, nil
	}
	return branches, fallback
}

func (c choices) named(kind, namespace string, depth int) (any, json.RawMessage) {
	stem := fmt.Sprint("N", c.shared.IntN(1000))
	name := stem + oneOf(c, "", "", "x")
	t := object{"type": kind, "name": name}
	switch own := oneOf(c, "a", "a.b", ""); c.below(3) {
	case 0:
		namespace, t["namespace"] = own, own
	case 1:
		namespace, t["name"] = "c", "c."+name
	}
	if c.below(2) == 0 {
		t["aliases"] = []string{oneOf(c, "", "", "a.", "c.", ".") + stem, stem + "x"}
	}
	c.defined = append(c.defined, strings.TrimPrefix(namespace+"."+name, "."))
	switch kind {
	case "fixed":
		t["size"] = 1 + c.below(2)
		return t, nil
	case "enum":
		symbols := slices.DeleteFunc([]string{"A", "B", "C"}, func(s string) bool { return s != "A" && c.below(3) == 0 })
		if t["symbols"] = symbols; c.below(3) == 0 {
			t["default"] = "A"
		}
		return t, []byte(`"A"`)
	}
	fields := []object{}
	for _, name := range []string{"f", "g", "h"} {
		if field := c.child(); c.below(3) > 0 {
			fields = append(fields, field.field(name, namespace, depth))
		}
	}
	t["fields"] = fields
	return t, nil
}

func (c choices) field(name, namespace string, depth int) object {
	f := object{"name": name + oneOf(c, "", "", "2")}
	if alias := oneOf(c, name, name+"2", "f", "", "", "", ""); alias != "" && (alias != f["name"] || c.own.IntN(20) == 0) {
		f["aliases"] = []string{alias}
	}
	hasDefault := c.below(3) > 0
	t, value := c.typ(namespace, depth+1, false)
	if f["type"] = t; hasDefault && value != nil {
		f["default"] = value
	}
	return f
}
