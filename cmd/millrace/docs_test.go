package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millrace-io/millrace/internal/doctest"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen"
	"github.com/millrace-io/millrace/serde"
)

func TestDocsDescribeEveryCommand(t *testing.T) {
	for _, variable := range os.Environ() { // which would show as defaults
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "MILLRACE_") {
			t.Setenv(name, "")
		}
	}
	var index, sets, commands strings.Builder
	setOf := map[string]string{}
	for _, set := range []struct {
		name   string
		define func(*flag.FlagSet)
	}{
		{"Cluster", func(f *flag.FlagSet) { kafka.Flags(f) }},
		{"Registry", new(serde.RegistryConfig).AddFlags},
		{"Server", func(f *flag.FlagSet) { listen.Flags(f) }},
	} {
		var shared flag.FlagSet
		set.define(&shared)
		flags := new(pflag.FlagSet)
		flags.AddGoFlagSet(&shared)
		fmt.Fprintf(&sets, "\n## %s flags\n%s", set.name, flagTable(flags, func(f *pflag.Flag) bool { setOf[f.Usage] = set.name; return true }))
	}
	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		for _, sub := range cmd.Commands() {
			describe(sub)
		}
		if cmd.HasSubCommands() {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "millrace ")
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", name, strings.ReplaceAll(name, " ", "-"), cmd.Short)
		fmt.Fprintf(&commands, "\n## %s\n\n    %s\n\n%s\n", name, strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmp.Or(cmd.Long, cmd.Short+"."))
		if cmd.Example != "" {
			fmt.Fprintf(&commands, "\nFor example:\n\n    %s\n", strings.ReplaceAll(cmd.Example, "\n", "\n    "))
		}
		var used []string
		flags := cmd.LocalFlags()
		flags.AddFlagSet(cmd.InheritedFlags())
		commands.WriteString(flagTable(flags, func(f *pflag.Flag) bool {
			if set := strings.ToLower(setOf[f.Usage]); set != "" {
				used = append(used, fmt.Sprintf("[%s flags](#%[1]s-flags)", set))
			}
			return setOf[f.Usage] == ""
		}))
		if used = slices.Compact(slices.Sorted(slices.Values(used))); len(used) > 0 {
			fmt.Fprintf(&commands, "\nIt takes the %s.\n", strings.Join(used, ", the "))
		}
	}
	describe(rootCommand())
	doctest.Generated(t, "../../docs/cli.md", "cmd/millrace", "\n## Commands\n\n| Command | Use |\n|---|---|\n"+index.String()+commands.String()+sets.String())
}

func flagTable(flags *pflag.FlagSet, include func(*pflag.Flag) bool) string {
	var rows strings.Builder
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || !include(f) {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + strings.ToUpper(value))
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
			usage += fmt.Sprintf(" (default %q)", f.DefValue)
		}
		fmt.Fprintf(&rows, "| `%s` | %s |\n", name, strings.ReplaceAll(usage, "|", `\|`))
	})
	if rows.Len() == 0 {
		return ""
	}
	return "\n| Flag | Meaning |\n|---|---|\n" + rows.String()
}
