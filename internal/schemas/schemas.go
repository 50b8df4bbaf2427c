// Package schemas holds what the registry and the serdes share about every schema language. Each language has a
// package below this one, which parses it, prints it and knows its compatibility rules.
package schemas

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// MaxFaults bounds the reasons that a compatibility check gives.
const MaxFaults = 20

// An Import is a schema that another one refers to. In a list, each comes after those that it refers to itself.
type Import struct {
	// Name is an Avro full name, a Protobuf import path or a JSON Schema $ref.
	Name string
	Text string
}

// TrimBOM drops the byte order mark that some editors put at the start of a file.
func TrimBOM(text string) string { return strings.TrimPrefix(text, "\ufeff") }

// AddFaults appends those of more that faults lacks, up to [MaxFaults].
func AddFaults[F comparable](faults []F, more ...F) []F {
	for _, f := range more {
		if len(faults) < MaxFaults && !slices.Contains(faults, f) {
			faults = append(faults, f)
		}
	}
	return faults
}

// FormatUUID writes a UUID in its usual five groups.
func FormatUUID(id [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// ParseUUID reads what [FormatUUID] writes, in either case.
func ParseUUID(s string) ([16]byte, error) {
	b, err := hex.DecodeString(strings.ReplaceAll(s, "-", ""))
	if err != nil || len(b) != 16 {
		return [16]byte{}, fmt.Errorf("%.40q is not a UUID", s)
	}
	return [16]byte(b), nil
}
