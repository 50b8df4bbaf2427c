package main

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/millrace-io/millrace/internal/envflag"
	"github.com/millrace-io/millrace/internal/kafka"
	"github.com/millrace-io/millrace/internal/listen"
)

const maxPasswordBytes = 1024

// A usersFile is the path of one.
type usersFile struct{ path string }

func usersCommand() *cobra.Command {
	var file usersFile
	var fromInput bool
	add := &cobra.Command{
		Use: "add NAME", Short: "Add a user or change one's password, and print the new password", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return file.add(cmd, args[0], fromInput) },
	}
	add.Flags().BoolVar(&fromInput, "password-stdin", false, "read the password from standard input instead of making one up")
	cmd := &cobra.Command{Use: "users", Short: "Keep the file of who may log in"}
	cmd.AddCommand(add,
		&cobra.Command{Use: "remove NAME", Short: "Remove a user", Args: cobra.ExactArgs(1), RunE: file.remove},
		&cobra.Command{Use: "list", Short: "List the users", Args: cobra.NoArgs, RunE: file.list})
	var shared flag.FlagSet
	envflag.String(&shared, &file.path, "users", "the users `file`")
	cmd.PersistentFlags().AddGoFlagSet(&shared)
	return cmd
}

func (f *usersFile) read() (listen.Accounts, error) {
	if f.path == "" {
		return nil, errors.New("name the file with --users")
	}
	return listen.ReadAccounts(f.path)
}

func (f *usersFile) add(cmd *cobra.Command, name string, fromInput bool) error {
	accounts, err := f.read()
	if errors.Is(err, fs.ErrNotExist) {
		accounts = listen.Accounts{}
	} else if err != nil {
		return err
	}
	password := rand.Text()
	if fromInput {
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxPasswordBytes+1))
		if err != nil {
			return err
		}
		if len(data) > maxPasswordBytes {
			return fmt.Errorf("the password is longer than %d bytes", maxPasswordBytes)
		}
		password = kafka.PasswordLine(data)
	}
	if err := accounts.SetPassword(name, password); err != nil {
		return err
	}
	if err = accounts.Write(f.path); err == nil && !fromInput {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), password)
	}
	return err
}

func (f *usersFile) remove(_ *cobra.Command, args []string) error {
	accounts, err := f.read()
	if err != nil {
		return err
	}
	if accounts[args[0]] == nil {
		return fmt.Errorf("%s has no user %q", f.path, args[0])
	}
	delete(accounts, args[0])
	return accounts.Write(f.path)
}

func (f *usersFile) list(cmd *cobra.Command, _ []string) error {
	accounts, err := f.read()
	for _, name := range accounts.Names() {
		fmt.Fprintln(cmd.OutOrStdout(), name)
	}
	return err
}
