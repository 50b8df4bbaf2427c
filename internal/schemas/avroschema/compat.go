package avroschema

import (
	"fmt"
	"slices"

	"github.com/millrace-io/millrace/internal/schemas"
)

const (
	// maxSteps bounds the work of one check, which two large schemas could make quadratic.
	maxSteps = 2_000_000
	// In a wider union, a branch of another name is passed over without a look at its fields.
	wideUnion = 16
)

// Faults lists why reader cannot read all that writer can write. The verdict is that of Java's SchemaCompatibility.
func Faults(reader, writer *Type) []string {
	c := checker{verdicts: map[[2]*Type][]fault{}, unions: map[*Type]map[string][]*Type{}}
	var messages []string
	for _, f := range append(c.check(reader, writer), c.fatal...) {
		messages = schemas.AddFaults(messages, f.String())
	}
	return messages
}

type fault struct {
	field string // the innermost one, as Record.field
	text  string
}

func (f fault) String() string {
	if f.field == "" {
		return f.text
	}
	return fmt.Sprintf("field %s: %s", f.field, f.text)
}

func faultf(format string, args ...any) []fault { return []fault{{text: fmt.Sprintf(format, args...)}} }

type checker struct {
	verdicts map[[2]*Type][]fault // a pair under way has no faults, which ends recursion
	fatal    []fault              // these count even inside a union branch that is not chosen: Java throws
	steps    int
	unions   map[*Type]map[string][]*Type // the branches of wide ones, by each name that they answer to
}

func (c *checker) check(reader, writer *Type) []fault {
	if c.steps++; c.steps > maxSteps {
		c.fatal = faultf("the schemas are too complex to compare")
		return nil
	}
	if !reader.Named() {
		return c.compare(reader, writer)
	}
	pair := [2]*Type{reader, writer}
	faults, ok := c.verdicts[pair]
	if ok {
		return faults
	}
	c.steps += len(writer.Fields) + len(writer.Symbols) + len(reader.Fields) + len(reader.Symbols)
	c.verdicts[pair] = nil
	faults = c.compare(reader, writer)
	c.verdicts[pair] = faults
	return faults
}

func (c *checker) compare(reader, writer *Type) (faults []fault) {
	switch {
	case writer.Kind == Union:
		for _, branch := range writer.Branches {
			faults = schemas.AddFaults(faults, c.check(reader, branch)...)
		}
		return faults
	case reader.Kind == Union:
		return c.anyBranch(reader, writer)
	case reader.Kind != writer.Kind && !promotes(writer.Kind, reader.Kind):
		return faultf("the reader's %s cannot read the writer's %s (TYPE_MISMATCH)", reader, writer)
	case reader.Elem != nil:
		return c.check(reader.Elem, writer.Elem)
	case reader.Named() && !SameName(reader, writer):
		faults = faultf("the reader's %s is named %s by the writer; keep the name, or add it as an alias (NAME_MISMATCH)", reader, writer.Name)
	}
	switch reader.Kind {
	case Record:
		return schemas.AddFaults(faults, c.fields(reader, writer)...)
	case Enum:
		return append(faults, missingSymbols(reader, writer)...)
	case Fixed:
		if reader.Size != writer.Size {
			return append(faults, faultf("%s has %d bytes for the reader and %d for the writer (FIXED_SIZE_MISMATCH)", reader, reader.Size, writer.Size)...)
		}
	default:
	}
	return faults
}

func (c *checker) anyBranch(union, writer *Type) []fault {
	var closest []fault
	for _, branch := range c.candidates(union, writer) {
		alike := branch.Kind == writer.Kind && (!branch.Named() || SameName(branch, writer))
		if len(union.Branches) > wideUnion && branch.Named() && !alike {
			continue
		}
		faults := c.check(branch, writer)
		if len(faults) == 0 {
			return nil
		}
		if alike {
			closest = faults
		}
	}
	if closest != nil {
		return closest
	}
	return faultf("the reader's union %s has no branch for the writer's %s (MISSING_UNION_BRANCH)", union, writer)
}

// candidates returns the branches of a union that may read a writer's type.
func (c *checker) candidates(union, writer *Type) []*Type {
	if len(union.Branches) <= wideUnion {
		return union.Branches
	}
	if c.unions[union] == nil {
		byName := map[string][]*Type{}
		for _, branch := range union.Branches {
			for _, name := range append([]string{branch.Name}, branch.Aliases...) {
				byName[shortName(name)] = append(byName[shortName(name)], branch)
			}
		}
		c.unions[union] = byName
	}
	return c.unions[union][writer.ShortName()] // "" for the types without a name
}

func (c *checker) fields(reader, writer *Type) (faults []fault) {
	written := make(map[string]*Field, len(writer.Fields))
	for _, f := range writer.Fields {
		written[f.Name] = f
	}
	for _, f := range reader.Fields {
		var found []fault
		switch sources := f.Sources(written); {
		case len(sources) > 1:
			c.fatal = schemas.AddFaults(c.fatal, fault{
				reader.ShortName() + "." + f.Name,
				fmt.Sprintf("its name and aliases match both %s and %s of the writer", sources[0].Name, sources[1].Name),
			})
		case len(sources) == 1:
			found = c.check(f.Type, sources[0].Type)
		case !f.HasDefault():
			found = faultf("the writer lacks it and the reader has no default for it; give it a default (READER_FIELD_MISSING_DEFAULT_VALUE)")
		}
		for _, fault := range found {
			if fault.field == "" {
				fault.field = reader.ShortName() + "." + f.Name
			}
			faults = schemas.AddFaults(faults, fault)
		}
	}
	return faults
}

// Sources returns those of a writer's fields that f reads, by its name or an alias.
func (f *Field) Sources(written map[string]*Field) []*Field {
	var sources []*Field
	for _, name := range append([]string{f.Name}, slices.Compact(slices.Sorted(slices.Values(f.Aliases)))...) {
		if source := written[name]; source != nil {
			sources = append(sources, source)
		}
	}
	return sources
}

func missingSymbols(reader, writer *Type) []fault {
	known := make(map[string]bool, len(reader.Symbols))
	for _, symbol := range reader.Symbols {
		known[symbol] = true
	}
	missing := slices.DeleteFunc(slices.Clone(writer.Symbols), func(symbol string) bool { return known[symbol] })
	if len(missing) == 0 || reader.Fallback != "" {
		return nil
	}
	return faultf("the reader's %s lacks the symbols %v; keep them, or give the enum a default (MISSING_ENUM_SYMBOLS)",
		reader, missing[:min(len(missing), schemas.MaxFaults)])
}

// SameName reports whether a reader's named type stands for a writer's.
func SameName(reader, writer *Type) bool {
	if reader.ShortName() == writer.ShortName() {
		return true
	}
	// Java spells an alias outside any namespace as ".Name" when the type is inside one, which no full name equals.
	return slices.Contains(reader.Aliases, writer.Name) && (namespaceOf(writer.Name) != "" || namespaceOf(reader.Name) == "")
}

func promotes(from, to Kind) bool {
	return Int <= from && from < to && to <= Double || from == Bytes && to == String || from == String && to == Bytes
}
