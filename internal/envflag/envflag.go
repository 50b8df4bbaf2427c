// Package envflag defines flags that the environment can also set: -kafka-user is MILLRACE_KAFKA_USER.
package envflag

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Variable returns the name of a flag's environment variable.
func Variable(name string) string {
	return "MILLRACE_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// String defines a flag that, unless given, has its variable's value.
func String(flags *flag.FlagSet, value *string, name, usage string) {
	flags.StringVar(value, name, strings.TrimSpace(os.Getenv(Variable(name))), usage+" ($"+Variable(name)+")")
}

// Bool defines a flag that, unless given, has its variable's value. It fails if that is neither true nor false.
func Bool(flags *flag.FlagSet, value *bool, name, usage string) (err error) {
	var initial bool
	if text := strings.TrimSpace(os.Getenv(Variable(name))); text != "" {
		if initial, err = strconv.ParseBool(text); err != nil {
			err = fmt.Errorf("%s must be true or false, not %q", Variable(name), text)
		}
	}
	flags.BoolVar(value, name, initial, usage+" ($"+Variable(name)+")")
	return err
}

// List splits a value at commas and spaces.
func List(value string) []string { return strings.Fields(strings.ReplaceAll(value, ",", " ")) }
