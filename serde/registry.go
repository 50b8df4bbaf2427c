package serde

// A Registry is a program's connection to a schema registry, shared by all its codecs.
type Registry struct {
	// URL is the registry's address.
	URL string
	// AutoRegister lets a codec register a schema that the registry lacks.
	AutoRegister bool
}
