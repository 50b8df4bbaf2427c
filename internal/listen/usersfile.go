package listen

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// After this line, a users file has a credential a line: name, mechanism, iterations, and in base 64 the salt, the
// stored key and the server key. Blank lines and those that start with # are skipped.
const fileHeader = "millrace-users 1"

// ReadAccounts reads a users file.
func ReadAccounts(path string) (Accounts, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	accounts, err := parseAccounts(string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return accounts, nil
}

// parseAccounts quotes nothing in its errors: a file given by mistake may hold passwords.
func parseAccounts(text string) (Accounts, error) {
	accounts, started := Accounts{}, false
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		switch fields := strings.Fields(line); {
		case len(fields) == 0 || fields[0][0] == '#':
		case !started:
			if started = strings.Join(fields, " ") == fileHeader; !started {
				return nil, fmt.Errorf("line %d is not %q, with which a users file starts, in UTF-8", i+1, fileHeader)
			}
		case !accounts.parseLine(fields):
			return nil, fmt.Errorf("line %d is not a name, a mechanism, iterations, a salt and two keys", i+1)
		}
	}
	return accounts, nil
}

func (a Accounts) parseLine(fields []string) bool {
	if len(fields) != 6 {
		return false
	}
	var c Credential
	var errs [4]error
	m := Mechanism(strings.ToUpper(fields[1]))
	c.Iterations, errs[0] = strconv.Atoi(fields[2])
	c.salt, errs[1] = base64.StdEncoding.DecodeString(fields[3])
	c.storedKey, errs[2] = base64.StdEncoding.DecodeString(fields[4])
	c.serverKey, errs[3] = base64.StdEncoding.DecodeString(fields[5])
	a.Set(fields[0], m, c)
	return errors.Join(errs[:]...) == nil && slices.Contains(Mechanisms, m) && c.Iterations >= MinIterations && c.Iterations <= MaxIterations &&
		len(c.storedKey) == m.hash().Size() && len(c.serverKey) == m.hash().Size()
}

// Write replaces a users file at one stroke. A new one is readable by its owner alone.
func (a Accounts) Write(path string) error {
	var text strings.Builder
	fmt.Fprintln(&text, fileHeader)
	for _, name := range a.Names() {
		for _, m := range Mechanisms {
			if c, ok := a[name][m]; ok {
				fmt.Fprintln(&text, name, m, c.Iterations, encode(c.salt), encode(c.storedKey), encode(c.serverKey))
			}
		}
	}
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = f.WriteString(text.String())
	if old, missing := os.Stat(path); missing == nil {
		err = errors.Join(err, f.Chmod(old.Mode().Perm()))
	}
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
