package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-io/millrace/internal/manifest"
)

func appDiffCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "diff OLD.json NEW.json",
		Short: "Check offline that one version of a program can follow another",
		Long: `Check offline that one version of a program can follow another. A program's -plan flag prints such a file.

The status is 1 if a change would be refused, or needs a drain first.`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, paths []string) error {
			old, oldErr := readPlan(paths[0])
			next, nextErr := readPlan(paths[1])
			if err := errors.Join(oldErr, nextErr); err != nil {
				return err
			}
			changes, unsafe := (&manifest.Deployed{Plan: *old}).Compare(next), 0
			for _, change := range changes {
				fmt.Fprintf(cmd.OutOrStdout(), "%s: %s\n", change.Verdict, oneLine(change.Text))
				if change.Verdict != manifest.Safe {
					unsafe++
				}
			}
			switch {
			case unsafe > 0:
				return fmt.Errorf("%s cannot simply follow %s", paths[1], paths[0])
			case bytes.Equal(old.JSON(), next.JSON()):
				fmt.Fprintln(cmd.OutOrStdout(), "the plans are the same")
			case len(changes) == 0:
				fmt.Fprintln(cmd.OutOrStdout(), "safe: nothing that is stored changes")
			}
			return nil
		},
	}
}

func readPlan(path string) (*manifest.Plan, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var plan *manifest.Plan
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		plan, err = manifest.ParsePlan(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not what a program's -plan prints: %w", path, err)
	}
	return plan, nil
}
