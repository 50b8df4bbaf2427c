package jsonrules

import (
	"encoding/json"
	"flag"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-io/millrace/internal/schemas"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line is parsed later, and can name another
		panic(err)
	}
	m.Run()
}

func mustParse(t require.TestingT, text string) *Schema {
	s, err := Parse(text)
	require.NoError(t, err, text)
	return s
}

func longEnum(n int) string {
	values := make([]string, n)
	for i := range values {
		values[i] = strconv.Quote(strconv.Itoa(i))
	}
	return `{"enum":[` + strings.Join(values, ",") + `]}`
}

func TestRules(t *testing.T) {
	const closed, tree = `"additionalProperties":false`, `{"properties":{"next":{"$ref":"#"},"n":{"type":"TYPE"}}}`
	// Each wide schema reads the narrow one, and not the reverse, for the reason given.
	for _, tc := range []struct{ wide, narrow, reason string }{
		{`{"type":"number"}`, `{"type":"integer"}`, "TYPE_NARROWED"},
		{`{"type":["string","null"]}`, `{"type":"string"}`, "TYPE_NARROWED"},
		{`true`, `{"type":"string"}`, "TYPE_NARROWED"},
		{`{"enum":["a","b"]}`, `{"const":"a"}`, "allows b"},
		{`{"enum":[1,"1",[1]]}`, `{"enum":[1.0,[1]]}`, "allows 1"},
		{`{"enum":["a","bb"]}`, `{"enum":["a","bb"],"maxLength":1}`, "allows bb"},
		{longEnum(20_001), longEnum(20_000), "allows 20000"},
		{`{"type":"string"}`, `{"enum":["a"]}`, "ENUM_ARRAY_NARROWED"},
		{`{"maxLength":5}`, `{"maxLength":4}`, "maxLength"},
		{`{}`, `{"pattern":"^(?!a)"}`, "PATTERN_CHANGED"},
		{`{"minimum":1}`, `{"exclusiveMinimum":1}`, "minimum"},
		{`{"maximum":2}`, `{"maximum":1.5}`, "maximum"},
		{`{"multipleOf":2}`, `{"multipleOf":6}`, "multipleOf"},
		{`{}`, `{"properties":{"a":{"type":"string"}}}`, "property a: the writer allows it any value"},
		{`{"properties":{"a":{}},` + closed + `}`, `{` + closed + `}`, "property a: the writer allows it and the reader does not"},
		{`{"additionalProperties":{"type":"string"}}`, `{"properties":{"a":{"type":"string"}},` + closed + `}`, "ADDITIONAL_PROPERTIES_NARROWED"},
		{`{"patternProperties":{"^a":{"type":"string"}},` + closed + `}`, `{"properties":{"ab":{"type":"string"}},` + closed + `}`, "property ^a"},
		{`{"properties":{"a":{}}}`, `{"properties":{"a":{}},"required":["a"]}`, "REQUIRED_ATTRIBUTE_ADDED"},
		{`{"properties":{"a":{"properties":{"b":{"type":"number"}}}}}`, `{"properties":{"a":{"properties":{"b":{"type":"integer"}}}}}`, "property a.b"},
		{`{"dependencies":{"a":["b"]}}`, `{"dependencies":{"a":["b","c"]}}`, "wants c"},
		{`{"items":{"type":"number"}}`, `{"items":{"type":"integer"}}`, "TYPE_NARROWED"},
		{`{"items":[{},{}],"additionalItems":false}`, `{"items":[{}],"additionalItems":false}`, "property 1"},
		{`{}`, `{"uniqueItems":true}`, "UNIQUE_ITEMS_ADDED"},
		{`{"oneOf":[{"type":"string"},{"type":"null"}]}`, `{"type":"string"}`, "TYPE_NARROWED"},
		{`{"anyOf":[{"type":"string"},{"type":"null"},{"type":"number"}]}`, `{"type":["string","null"]}`, "TYPE_NARROWED"},
		{`{"allOf":[{"required":["a"]}]}`, `{"allOf":[{"required":["a"]},{"required":["b"]}]}`, "property b"},
		{`{"required":["a","b"]}`, `{"allOf":[{"required":["a"]},{"required":["b","c"]}]}`, "property c"},
		{`{"not":{"type":"integer"}}`, `{"not":{"type":"number"}}`, "NOT_TYPE_EXTENDED"},
		{strings.ReplaceAll(tree, "TYPE", "number"), strings.ReplaceAll(tree, "TYPE", "integer"), "property n"},
	} {
		wide, narrow := mustParse(t, tc.wide), mustParse(t, tc.narrow)
		require.Empty(t, Faults(wide, narrow), "%s reads %s", tc.wide, tc.narrow)
		require.Contains(t, strings.Join(Faults(narrow, wide), "\n"), tc.reason, "%s reads %s", tc.narrow, tc.wide)
	}
	require.Empty(t, Faults(mustParse(t, `{"properties":{"a":{"default":1}},"required":["a"]}`), mustParse(t, `{`+closed+`}`)))
}

// anySchema leaves out oneOf and defaults, about which Confluent's rules are lenient.
func anySchema(t *rapid.T, depth int) map[string]any {
	s := map[string]any{}
	sub := func() any { return anySchema(t, depth+1) }
	names := rapid.SampledFrom([]string{"a", "b"})
	for range rapid.IntRange(0, 3-depth).Draw(t, "keywords") {
		keywords := []string{
			"type", "minimum", "exclusiveMaximum", "maxLength", "minItems", "enum", "required", "properties",
			"patternProperties", "additionalProperties", "items", "anyOf", "allOf", "not",
		}
		switch keyword := rapid.SampledFrom(keywords).Draw(t, "keyword"); keyword {
		case "type":
			s[keyword] = rapid.SampledFrom([]string{"null", "integer", "number", "string", "array", "object"}).Draw(t, keyword)
		case "enum":
			s[keyword] = []any{json.RawMessage(rapid.SampledFrom(documents).Draw(t, keyword))}
		case "required":
			s[keyword] = []string{names.Draw(t, keyword)}
		case "properties", "patternProperties":
			s[keyword] = map[string]any{names.Draw(t, keyword): sub()}
		case "additionalProperties", "items", "not":
			if s[keyword] = false; rapid.Bool().Draw(t, keyword) {
				s[keyword] = sub()
			}
		case "anyOf", "allOf":
			s[keyword] = []any{sub(), sub()}
		default:
			s[keyword] = rapid.IntRange(0, 2).Draw(t, keyword)
		}
	}
	return s
}

var documents = strings.Fields(`null true -1 0 1 1.5 2 "" "a" "abc" [] [1] ["a",null] [[]] {} {"a":1} {"a":"abc"} {"b":null} {"ab":0} {"c":2}
	{"a":1.5,"b":""} {"a":{}} {"a":{"b":1}} {"b":[0]}`)

func TestACompatibleReaderAllowsAllThatTheWriterDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all []*Schema
		var texts []string
		for range 8 {
			text, err := json.Marshal(anySchema(t, 0))
			require.NoError(t, err)
			all, texts = append(all, mustParse(t, string(text))), append(texts, string(text))
		}
		for r, reader := range all {
			require.Empty(t, Faults(reader, mustParse(t, texts[r])), "%s reads itself", texts[r])
			for w, writer := range all {
				if len(Faults(reader, writer)) > 0 {
					continue
				}
				for _, doc := range documents {
					if writer.Validate([]byte(doc)) == nil {
						require.NoError(t, reader.Validate([]byte(doc)), "reader %s, writer %s, document %s", texts[r], texts[w], doc)
					}
				}
			}
		}
	})
}

func TestTooManySubschemasAreRefused(t *testing.T) {
	anyOf := func(n int, first string) string { return `{"anyOf":[` + first + strings.Repeat(",{}", n) + `]}` }
	_, err := Parse(anyOf(maxSubschemas, "true"))
	require.ErrorContains(t, err, "more than 25000 objects")
	_, err = Parse(anyOf(100, `{"$ref":"other"}`), schemas.Import{Name: "other", Text: anyOf(maxSubschemas-100, "true")})
	require.ErrorContains(t, err, "more than 25000 objects")
}
