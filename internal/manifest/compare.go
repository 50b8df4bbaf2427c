package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Verdict says whether a change may be made.
type Verdict int

const (
	// Safe changes read everything that was stored.
	Safe Verdict = iota
	// NeedsDrain changes are safe once a repartition topic has no unread records.
	NeedsDrain
	// Refused changes would misread or lose a store's state, if it has any.
	Refused
)

func (v Verdict) String() string { return [...]string{"safe", "drain first", "refused"}[v] }

// A Change is one difference between two plans.
type Change struct {
	Verdict Verdict
	// Name is the store's, or for NeedsDrain the repartition topic's.
	Name string
	// Text says what changed and, unless that is safe, the way out.
	Text string
}

// Compare returns what changes when next follows the plan.
func (d *Deployed) Compare(next *Plan) (changes []Change) {
	add := func(v Verdict, name, format string, args ...any) {
		changes = append(changes, Change{v, name, fmt.Sprintf(format, args...)})
	}
	earlier := &Plan{Stores: slices.Concat(d.Stores, d.Dormant)}
	var fresh []string
	for _, s := range next.Stores {
		was := earlier.store(s.Name)
		if was == nil {
			fresh = append(fresh, s.Name)
			add(Safe, s.Name, "store %q is new: it starts empty, and gets the records from now on", s.Name)
			continue
		}
		if d.store(s.Name) == nil {
			add(Safe, s.Name, "store %q is back, with the state it had when it was removed", s.Name)
		}
		notes, faults := was.compare(s.Layout)
		if !overlap(was.Inputs, s.Inputs) && !overlap(was.Repartitions, s.Repartitions) && len(was.Repartitions)+len(s.Repartitions) > 0 {
			faults = append(faults, fmt.Sprintf("its records came through %s and now come through %s, which may part keys from their state", was.route(), s.route()))
		}
		for _, note := range notes {
			add(Safe, s.Name, "store %q: %s", s.Name, note)
		}
		if len(faults) > 0 {
			add(Refused, s.Name, "store %q: %s. Undo that; or, to start its state empty, give the step a new name and call Retire(%q) on the topology",
				s.Name, strings.Join(faults, "; "), s.Name)
		}
	}
	for _, was := range d.Stores {
		switch {
		case next.store(was.Name) != nil:
		case len(fresh) > 0 && !slices.Contains(next.Retired, was.Name):
			add(Refused, was.Name, "store %q is gone and %q is new, which looks like a renaming, and that would lose its state. "+
				"Keep the old name; or, if the state is no longer wanted, call Retire(%[1]q) on the topology", was.Name, fresh[0])
		default:
			add(Safe, was.Name, "store %q is no longer used; its changelog stays, for a roll-back, until you delete it", was.Name)
		}
	}
	for _, was := range d.Repartitions {
		const wayOut = "Run the earlier version with -drain first, so that it has no unread records"
		if i := slices.IndexFunc(next.Repartitions, func(r Repartition) bool { return r.Name == was.Name }); i >= 0 {
			_, faults := was.compare(next.Repartitions[i].Layout)
			if was.Sorted && !next.Repartitions[i].Sorted {
				faults = append(faults, "no step needs its senders sorted any more")
			}
			if len(faults) > 0 {
				add(NeedsDrain, was.Name, "repartition topic %q: %s. %s", was.Name, strings.Join(faults, "; "), wayOut)
			}
			continue
		}
		wanted := overlap(was.Outputs, next.Outputs) || slices.ContainsFunc(was.Stores, func(name string) bool { return next.store(name) != nil })
		if wanted && !slices.Contains(next.Retired, was.Name) {
			add(NeedsDrain, was.Name, "repartition topic %q is gone, but not all that it led to. %s; or, to give those up, call Retire(%[1]q) on the topology", was.Name, wayOut)
		}
	}
	for _, input := range next.Inputs {
		if !slices.Contains(d.Inputs, input) {
			add(Safe, "", "input %q is new: it is read from the group's offsets, or else from its start", input)
		}
	}
	return changes
}

func (p *Plan) store(name string) *Store {
	if i := slices.IndexFunc(p.Stores, func(s Store) bool { return s.Name == name }); i >= 0 {
		return &p.Stores[i]
	}
	return nil
}

func (s Store) route() string {
	if len(s.Repartitions) > 0 {
		return fmt.Sprintf("repartition topic %q", s.Repartitions[0])
	}
	return fmt.Sprintf("the input %q", strings.Join(s.Inputs, ", "))
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

// compare returns the differences that do no harm, and those that do.
func (l Layout) compare(next Layout) (notes, faults []string) {
	for _, part := range [][3]string{{"it", l.Kind, next.Kind}, {"its shape", l.Settings, next.Settings}, {"its key", l.Key, next.Key}} {
		if part[1] != part[2] {
			faults = append(faults, fmt.Sprintf("%s was %q and is now %q", part[0], part[1], part[2]))
		}
	}
	if len(l.Values) != len(next.Values) {
		return nil, append(faults, "it holds other values")
	}
	for i, was := range l.Values {
		moreNotes, moreFaults := was.compare(next.Values[i])
		notes, faults = append(notes, moreNotes...), append(faults, moreFaults...)
	}
	return notes, faults
}

func (t Type) compare(next Type) (notes, faults []string) {
	if was, now := t.Fields["$"], next.Fields["$"]; !holds(now, was) {
		return nil, []string{fmt.Sprintf("its values were %s and are now %s", was, now)}
	}
	if t.Serde != next.Serde {
		return nil, []string{fmt.Sprintf("its serde was %s and is now %s", t.Serde, next.Serde)}
	}
	added := next.only(t)
	for _, path := range t.only(next) {
		if len(added) > 0 {
			faults = append(faults, fmt.Sprintf("field %s is gone and %s is new, which looks like a renaming (a struct tag can keep the stored name; "+
				"if they are unrelated, remove the one and add the other in two upgrades)", path, added[0]))
		} else {
			notes = append(notes, fmt.Sprintf("field %s is gone, and is dropped as each key is next written", path))
		}
	}
	for _, path := range added {
		notes = append(notes, fmt.Sprintf("field %s is new, and is zero in what is stored", path))
	}
	for _, path := range slices.Sorted(maps.Keys(t.Fields)) {
		if now, ok := next.Fields[path]; ok && !holds(now, t.Fields[path]) {
			faults = append(faults, fmt.Sprintf("field %s was %s and is now %s", path, t.Fields[path], now))
		}
	}
	return notes, faults
}

// only returns the outermost paths that other lacks.
func (t Type) only(other Type) (paths []string) {
	for _, path := range slices.Sorted(maps.Keys(t.Fields)) {
		within := func(outer string) bool {
			return strings.HasPrefix(path, outer+".") || strings.HasPrefix(path, outer+"[")
		}
		if _, shared := other.Fields[path]; !shared && !slices.ContainsFunc(paths, within) {
			paths = append(paths, path)
		}
	}
	return paths
}

// widenings are chains of kinds in which each holds every value of those before it.
var widenings = [][]string{
	{"int8", "int16", "int32", "int64"}, {"uint8", "uint16", "uint32", "uint64"}, {"uint32", "int64"}, {"float32", "float64"},
}

func holds(now, was string) bool {
	return now == was || slices.ContainsFunc(widenings, func(chain []string) bool {
		return slices.Contains(chain, was) && slices.Index(chain, now) > slices.Index(chain, was)
	})
}
