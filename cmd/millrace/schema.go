package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-io/millrace/serde"
)

// maxSchemaFileBytes is more than any registry takes.
const maxSchemaFileBytes = 16 << 20

type schemaOptions struct {
	registry serde.RegistryConfig
	json     bool
}

// A schemaAction returns what --json prints, and writes its plain form to out. It may return both a result and an error.
type schemaAction func(ctx context.Context, client *sr.Client, args []string, out io.Writer) (any, error)

func schemaCommand() *cobra.Command {
	o := &schemaOptions{}
	cmd := &cobra.Command{Use: "schema", Short: "List, show, register and check the schemas of a registry"}
	registryFlags := flag.NewFlagSet("", flag.ContinueOnError)
	o.registry.AddFlags(registryFlags)
	cmd.PersistentFlags().AddGoFlagSet(registryFlags)
	cmd.PersistentFlags().Lookup("auto-register").Hidden = true // it is for producers
	cmd.PersistentFlags().BoolVar(&o.json, "json", false, "print JSON")
	cmd.AddCommand(o.list(), o.get(), o.register(), o.check(), o.level())
	return cmd
}

func (o *schemaOptions) command(use, short string, args cobra.PositionalArgs, action schemaAction) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		registry, err := serde.NewRegistry(o.registry)
		if err != nil {
			return err
		} else if registry == nil {
			return errors.New("name the registry with --registry or MILLRACE_REGISTRY; for `millrace serve` it is the --http address")
		}
		var out strings.Builder
		result, err := action(cmd.Context(), registry.Client(), args, &out)
		if o.json && out.Len() > 0 {
			out.Reset()
			err = errors.Join(err, json.NewEncoder(&out).Encode(result))
		}
		_, writeErr := io.WriteString(cmd.OutOrStdout(), withoutControls(out.String()))
		return cmp.Or(err, writeErr)
	}}
}

func (o *schemaOptions) list() *cobra.Command {
	var all bool
	cmd := o.command("list [PREFIX]", "List the subjects, each with its latest version", cobra.MaximumNArgs(1),
		func(ctx context.Context, client *sr.Client, args []string, out io.Writer) (any, error) {
			params := []sr.Param{sr.SubjectPrefix(strings.Join(args, ""))}
			if !all {
				params = append(params, sr.LatestOnly)
			}
			versions, err := client.AllSchemas(sr.WithParams(ctx, params...))
			if err != nil {
				return nil, err
			}
			table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "SUBJECT\tVERSION\tID\tTYPE")
			for _, v := range versions {
				fmt.Fprintf(table, "%s\t%d\t%d\t%s\n", v.Subject, v.Version, v.ID, v.Type)
			}
			return versions, table.Flush()
		})
	cmd.Flags().BoolVar(&all, "all", false, "list every version")
	return cmd
}

func (o *schemaOptions) get() *cobra.Command {
	var version, id int
	cmd := o.command("get {SUBJECT | --id ID}", "Print a schema", cobra.MaximumNArgs(1),
		func(ctx context.Context, client *sr.Client, args []string, out io.Writer) (_ any, err error) {
			found := sr.SubjectSchema{ID: id}
			switch {
			case (len(args) == 0) == (id == 0):
				err = errors.New("name a subject or an --id, and not both")
			case id != 0:
				found.Schema, err = client.SchemaByID(ctx, id)
			default:
				found, err = client.SchemaByVersion(ctx, args[0], cmp.Or(version, -1))
			}
			if err != nil {
				return nil, err
			}
			text := []byte(found.Schema.Schema)
			if indented := new(bytes.Buffer); json.Indent(indented, text, "", "  ") == nil { // all but Protobuf
				text = indented.Bytes()
			}
			fmt.Fprintf(out, "%s\n", bytes.TrimSpace(text))
			return found, nil
		})
	cmd.Flags().IntVar(&version, "version", 0, "the subject's version (default: the latest)")
	cmd.Flags().IntVar(&id, "id", 0, "the schema's id")
	cmd.MarkFlagsMutuallyExclusive("version", "id")
	return cmd
}

func (o *schemaOptions) register() *cobra.Command {
	var file schemaFile
	cmd := o.command("register SUBJECT FILE", "Add a schema to a subject, if it is compatible", cobra.ExactArgs(2),
		func(ctx context.Context, client *sr.Client, args []string, out io.Writer) (any, error) {
			s, err := file.read(args[1])
			if err != nil {
				return nil, err
			}
			registered, err := client.CreateSchema(file.params(ctx), args[0], s)
			if err != nil {
				return nil, err
			}
			fmt.Fprintf(out, "%s: version %d, id %d\n", args[0], registered.Version, registered.ID)
			return registered, nil
		})
	file.addFlags(cmd)
	return cmd
}

func (o *schemaOptions) check() *cobra.Command {
	var file schemaFile
	var version int
	cmd := o.command("check SUBJECT FILE", "Say whether a schema could be registered, and fail if not", cobra.ExactArgs(2),
		func(ctx context.Context, client *sr.Client, args []string, out io.Writer) (any, error) {
			s, err := file.read(args[1])
			if err != nil {
				return nil, err
			}
			const asToRegister = -2
			verdict, err := client.CheckCompatibility(file.params(ctx, sr.Verbose), args[0], cmp.Or(version, asToRegister), s)
			switch {
			case err != nil:
				return nil, err
			case !verdict.Is:
				fmt.Fprintln(out, strings.Join(verdict.Messages, "\n"))
				return verdict, fmt.Errorf("%s is not compatible with %s", args[1], args[0])
			}
			fmt.Fprintln(out, "compatible")
			return verdict, nil
		})
	file.addFlags(cmd)
	cmd.Flags().IntVar(&version, "version", 0, "check against this version alone")
	return cmd
}

func (o *schemaOptions) level() *cobra.Command {
	var set string
	cmd := o.command("level [SUBJECT]", "Show or set the compatibility level of a subject, or of the registry", cobra.MaximumNArgs(1),
		func(ctx context.Context, client *sr.Client, args []string, out io.Writer) (any, error) {
			if set != "" {
				var level sr.CompatibilityLevel
				if err := level.UnmarshalText([]byte(set)); err != nil {
					return nil, fmt.Errorf("%w; the levels are NONE, and BACKWARD, FORWARD and FULL with or without _TRANSITIVE", err)
				}
				if err := client.SetCompatibility(ctx, sr.SetCompatibility{Level: level}, args...)[0].Err; err != nil {
					return nil, err
				}
			}
			current := client.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), args...)[0]
			if current.Err != nil {
				return nil, current.Err
			}
			fmt.Fprintln(out, current.Level)
			return map[string]any{"compatibility": current.Level}, nil
		})
	cmd.Flags().StringVar(&set, "set", "", "the new `level`, such as FULL_TRANSITIVE")
	return cmd
}

// A schemaFile says how to read a schema that is named on the command line.
type schemaFile struct {
	stdin      func() io.Reader
	kind       string
	references []string
	normalize  bool
}

func (f *schemaFile) addFlags(cmd *cobra.Command) {
	f.stdin = cmd.InOrStdin
	cmd.Long = cmd.Short + ".\n\nFILE may be - for standard input."
	cmd.Flags().StringVar(&f.kind, "type", "", "avro, json or protobuf (default: by the ending .avsc or .proto)")
	cmd.Flags().StringArrayVar(&f.references, "reference", nil, "a schema that this one uses, as `NAME=SUBJECT:VERSION`; may be repeated")
	cmd.Flags().BoolVar(&f.normalize, "normalize", false, "disregard the order of custom properties, aliases and references")
}

func (f *schemaFile) params(ctx context.Context, params ...sr.Param) context.Context {
	if f.normalize {
		params = append(params, sr.Normalize)
	}
	return sr.WithParams(ctx, params...)
}

var referenceFlag = regexp.MustCompile(`^(.+?)=(.+):(\d{1,9})$`)

func (f *schemaFile) read(path string) (s sr.Schema, err error) {
	byEnding := map[string]string{".avsc": "avro", ".proto": "protobuf"}
	kind := cmp.Or(f.kind, byEnding[strings.ToLower(filepath.Ext(path))])
	if kind == "" || s.Type.UnmarshalText([]byte(kind)) != nil {
		return s, fmt.Errorf("say what %s holds, with --type avro, json or protobuf", path)
	}
	for _, ref := range f.references {
		parts := referenceFlag.FindStringSubmatch(ref)
		if parts == nil {
			return s, fmt.Errorf("the reference %q is not NAME=SUBJECT:VERSION", ref)
		}
		version, _ := strconv.Atoi(parts[3]) // nine digits at most
		s.References = append(s.References, sr.SchemaReference{Name: parts[1], Subject: parts[2], Version: version})
	}
	s.Schema, err = f.text(path)
	return s, err
}

func (f *schemaFile) text(path string) (_ string, err error) {
	in := f.stdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer io.ReadCloser(file).Close()
		in = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxSchemaFileBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(text) > maxSchemaFileBytes:
		return "", fmt.Errorf("%s is larger than %d bytes", path, maxSchemaFileBytes)
	case !utf8.Valid(text):
		return "", fmt.Errorf("%s is not UTF-8 text; save it as UTF-8", path)
	}
	return string(text), nil
}
