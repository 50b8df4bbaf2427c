package jsonrules

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// itemsOf returns the schemas of an array's first items, and that of the rest.
func itemsOf(s *node) ([]*node, *node) {
	if tuple, ok := s.Items.([]*node); ok {
		return tuple, schemaOf(cmp.Or[any](s.AdditionalItems, s.UnevaluatedItems))
	}
	return s.PrefixItems, schemaOf(cmp.Or[any](s.Items, cmp.Or(s.Items2020, s.UnevaluatedItems)))
}

func (c *checker) array(r, w *node) (found faults) {
	found.counts("Items", r.MinItems, r.MaxItems, w.MinItems, w.MaxItems)
	if r.UniqueItems && !w.UniqueItems {
		found.addf("only the reader wants the items unique (UNIQUE_ITEMS_ADDED)")
	}
	if r.Contains != nil {
		found.counts("Contains", r.MinContains, r.MaxContains, w.MinContains, w.MaxContains)
		if w.Contains == nil || len(c.check(r.Contains, w.Contains)) > 0 {
			found.addf(`the reader's "contains" asks for more (CONTAINS_NARROWED)`)
		}
	}
	readerTuple, readerRest := itemsOf(r)
	writerTuple, writerRest := itemsOf(w)
	at := func(tuple []*node, rest *node, i int) *node {
		if i < len(tuple) {
			return tuple[i]
		}
		return rest
	}
	for i := range max(len(readerTuple), len(writerTuple)) {
		found.add(strconv.Itoa(i), c.optional(at(readerTuple, readerRest, i), at(writerTuple, writerRest, i))...)
	}
	found.add("", c.optional(readerRest, writerRest)...)
	return found
}

// othersOf returns the schema of the properties that s does not name.
func othersOf(s *node) *node {
	return schemaOf(cmp.Or[any](s.AdditionalProperties, s.UnevaluatedProperties))
}

// propertyOf returns the schemas that a property must match.
func propertyOf(s *node, name string) (all []*node) {
	if own := s.Properties[name]; own != nil {
		all = append(all, own)
	}
	for pattern, matching := range s.PatternProperties {
		if pattern.MatchString(name) {
			all = append(all, matching)
		}
	}
	if all == nil {
		return []*node{othersOf(s)}
	}
	return all
}

func patternsOf(s *node) map[string]*node {
	patterns := map[string]*node{}
	for pattern, matching := range s.PatternProperties {
		patterns[pattern.String()] = matching
	}
	return patterns
}

func keysOfBoth(a, b map[string]*node) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (c *checker) object(r, w *node) (found faults) {
	found.counts("Properties", r.MinProperties, r.MaxProperties, w.MinProperties, w.MaxProperties)
	required := slices.Sorted(slices.Values(w.Required))
	for _, name := range r.Required {
		if _, ok := slices.BinarySearch(required, name); !ok && (r.Properties[name] == nil || r.Properties[name].Default == nil) {
			found.add(name, fault{text: "only the reader requires it, and has no default for it (REQUIRED_ATTRIBUTE_ADDED)"})
		}
	}
	for _, name := range keysOfBoth(r.Properties, w.Properties) {
		if c.steps += 1 + len(r.PatternProperties) + len(w.PatternProperties); c.steps > maxSteps {
			return nil
		}
		found.add(name, c.property(propertyOf(r, name), propertyOf(w, name))...)
	}
	readerPatterns, writerPatterns := patternsOf(r), patternsOf(w)
	for _, pattern := range keysOfBoth(readerPatterns, writerPatterns) {
		found.add(pattern, c.optional(cmp.Or(readerPatterns[pattern], othersOf(r)), cmp.Or(writerPatterns[pattern], othersOf(w)))...)
		if writerPatterns[pattern] == nil { // a name may match it as well as any of the writer's
			for _, other := range keysOfBoth(writerPatterns, nil) {
				found.add(pattern, c.optional(readerPatterns[pattern], writerPatterns[other])...)
			}
		}
		if c.steps += len(writerPatterns); c.steps > maxSteps {
			return nil
		}
	}
	if len(c.optional(othersOf(r), othersOf(w))) > 0 {
		found.addf("the reader allows fewer additionalProperties (ADDITIONAL_PROPERTIES_NARROWED)")
	}
	found.add("", c.optional(r.PropertyNames, w.PropertyNames)...)
	found.add("", c.dependencies(r, w)...)
	return found
}

func (c *checker) property(readers, writers []*node) (found faults) {
	for _, r := range readers {
		if slices.ContainsFunc(writers, func(w *node) bool { return len(c.optional(r, w)) == 0 }) {
			continue
		}
		if writers[0] == anything {
			found.addf(`the writer allows it any value, as it does not set "additionalProperties": false (PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL)`)
		} else {
			found.add("", c.optional(r, writers[0])...)
		}
	}
	return found
}

// dependenciesOf returns, for each property, the other properties or the schema that its presence calls for.
func dependenciesOf(s *node) (map[string][]string, map[string]*node) {
	names, rules := map[string][]string{}, map[string]*node{}
	maps.Copy(names, s.DependentRequired)
	maps.Copy(rules, s.DependentSchemas)
	for name, dependency := range s.Dependencies {
		if others, ok := dependency.([]string); ok {
			names[name] = others
		} else {
			rules[name] = schemaOf(dependency)
		}
	}
	return names, rules
}

func (c *checker) dependencies(r, w *node) (found faults) {
	readerNames, readerRules := dependenciesOf(r)
	writerNames, writerRules := dependenciesOf(w)
	for _, name := range slices.Sorted(maps.Keys(readerNames)) {
		for _, other := range readerNames[name] {
			if !slices.Contains(writerNames[name], other) && !slices.Contains(w.Required, other) {
				found.add(name, fault{text: "only the reader wants " + other + " with it (DEPENDENCY_ARRAY_EXTENDED)"})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(readerRules)) {
		found.add(name, c.optional(readerRules[name], writerRules[name])...)
	}
	return found
}
