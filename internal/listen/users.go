package listen

import (
	"crypto/hmac"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const saltBytes = 24

// Accounts are credentials by user name.
type Accounts map[string]map[Mechanism]Credential

// Users are who may log in. All may do everything. The methods are safe for concurrent use.
type Users struct {
	path   string // empty if they live in memory
	secret []byte

	mu       sync.Mutex
	accounts Accounts // replaced, never changed
	private  Accounts // likewise
	loaded   os.FileInfo
	verified map[string][]byte // a keyed hash of each user's right password, as HTTP sends it with every request
}

// NewUsers returns users that live in memory, from their passwords by name.
func NewUsers(passwords map[string]string) (*Users, error) {
	u := newUsers("")
	for name, password := range passwords {
		if err := u.accounts.SetPassword(name, password); err != nil {
			return nil, err
		}
	}
	return u, nil
}

// LoadUsers returns the users of a file. Later changes to it count from the next login.
func LoadUsers(path string) (*Users, error) {
	u := newUsers(path)
	if err := u.refresh(); err != nil {
		return nil, fmt.Errorf(`%w; "millrace users add" writes such a file`, err)
	}
	return u, nil
}

func newUsers(path string) *Users {
	return &Users{path: path, secret: []byte(rand.Text()), accounts: Accounts{}, verified: map[string][]byte{}}
}

// String keeps credentials out of logs.
func (u *Users) String() string { return "users" }

// refresh is called under mu. If the file cannot be read nobody may log in, as it may have been meant to drop someone.
func (u *Users) refresh() error {
	if u.path == "" {
		return nil
	}
	info, err := os.Stat(u.path)
	if err == nil && u.loaded != nil && os.SameFile(info, u.loaded) && info.ModTime().Equal(u.loaded.ModTime()) && info.Size() == u.loaded.Size() {
		return nil
	}
	u.accounts, u.loaded = nil, nil
	clear(u.verified)
	if err != nil {
		return err
	}
	if u.accounts, err = ReadAccounts(u.path); err == nil {
		u.loaded = info
	}
	return err
}

// Accounts returns the present credentials, which must not be changed, or why there are none.
func (u *Users) Accounts() (Accounts, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	err := u.refresh()
	return u.accounts, err
}

// Change has edit change a copy of the credentials, and saves that.
func (u *Users) Change(edit func(Accounts)) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if err := u.refresh(); err != nil {
		return err
	}
	accounts := Accounts{}
	for name, credentials := range u.accounts {
		accounts[name] = maps.Clone(credentials)
	}
	if edit(accounts); u.path != "" {
		if err := accounts.Write(u.path); err != nil {
			return err
		}
	}
	u.accounts, u.loaded = accounts, nil
	clear(u.verified)
	return nil
}

// AddPrivate makes a login for this process's own clients. It lives in memory, and is not among the accounts.
func (u *Users) AddPrivate() (name, password string, err error) {
	name, password = "millrace-"+rand.Text(), rand.Text()
	u.mu.Lock()
	defer u.mu.Unlock()
	private := Accounts{}
	maps.Copy(private, u.private)
	if err = private.SetPassword(name, password); err == nil {
		u.private = private
	}
	return name, password, err
}

// credential makes up one that nothing matches for an unknown user, the same each time, so that names cannot be probed.
func (u *Users) credential(name string, m Mechanism) (c Credential, known bool) {
	accounts, _ := u.Accounts() // none if the file is unreadable
	u.mu.Lock()
	if u.private[name] != nil {
		accounts = u.private
	}
	u.mu.Unlock()
	if c, known = accounts[name][m]; !known {
		c = Credential{Iterations: MinIterations, salt: m.sign(u.secret, "salt "+name)[:saltBytes]}
	}
	return c, known
}

// Verify reports whether a password is the user's.
func (u *Users) Verify(name, password string) bool {
	m := SHA256
	c, known := u.credential(name, m)
	if other, ok := u.credential(name, SHA512); ok && !known {
		m, c = SHA512, other
	}
	digest := SHA256.sign(u.secret, string(c.storedKey)+password)
	u.mu.Lock()
	right := hmac.Equal(u.verified[name], digest)
	u.mu.Unlock()
	if right {
		return true
	}
	if given, err := m.derive(password, c.salt, c.Iterations); err != nil || !hmac.Equal(given.storedKey, c.storedKey) {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.verified[name] = digest
	return true
}

// CheckName refuses a name that HTTP or the users file could not carry.
func CheckName(name string) error {
	illegal := func(r rune) bool { return r == ':' || unicode.IsSpace(r) || !unicode.IsPrint(r) }
	if name == "" || len(name) > 255 || name[0] == '#' || !utf8.ValidString(name) || strings.ContainsFunc(name, illegal) {
		return fmt.Errorf("%q is not a user name: use 1 to 255 bytes, with no space or colon and no # at the start", name)
	}
	return nil
}

// SetPassword adds a user, or changes one's password.
func (a Accounts) SetPassword(name, password string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	if password == "" {
		return errors.New("the password is empty")
	}
	for _, m := range Mechanisms {
		salt := make([]byte, saltBytes)
		_, _ = rand.Read(salt) // never fails
		c, err := m.derive(password, salt, MinIterations)
		if err != nil {
			return err
		}
		a.Set(name, m, c)
	}
	return nil
}

// Set gives a user one credential.
func (a Accounts) Set(name string, m Mechanism, c Credential) {
	if a[name] == nil {
		a[name] = map[Mechanism]Credential{}
	}
	a[name][m] = c
}

// Names returns the users in order.
func (a Accounts) Names() []string { return slices.Sorted(maps.Keys(a)) }
