package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/broker/internal/refusal"
	"github.com/millrace-io/millrace/broker/internal/wire"
	"github.com/millrace-io/millrace/internal/listen"
)

// A login answers a client's SASL messages until it is done.
type login func(message string) (answer string, done bool, err error)

func (s *session) saslHandshake(req *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	if s.Users == nil || s.login != nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return
	}
	resp.SupportedMechanisms = []string{string(listen.SHA512), string(listen.SHA256), "PLAIN"}
	switch m := listen.Mechanism(req.Mechanism); {
	case m == "PLAIN":
		s.login = s.plainLogin
	case slices.Contains(listen.Mechanisms, m):
		s.login = s.Users.Exchange(m).Step
	default:
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return
	}
	s.bare = req.Version == 0
}

func (s *session) plainLogin(message string) (answer string, done bool, err error) {
	fields := strings.Split(message, "\x00") // whom to act as, name, password
	if len(fields) != 3 || fields[0] != "" && fields[0] != fields[1] || !s.Users.Verify(fields[1], fields[2]) {
		return "", false, listen.ErrLogin
	}
	return "", true, nil
}

func (s *session) BareLogin() func([]byte) ([]byte, error) {
	if s.bare && !s.LoggedIn() {
		return s.stepLogin
	}
	return nil
}

// stepLogin's error must close the connection, so that each guess at a password costs a new one.
func (s *session) stepLogin(message []byte) ([]byte, error) {
	if s.login == nil || s.LoggedIn() {
		return nil, refusal.New(kerr.IllegalSaslState, "SASL authentication must follow a handshake, once")
	}
	answer, done, err := s.login(string(message))
	if err != nil {
		if _, unreadable := s.Users.Accounts(); unreadable != nil {
			s.Logger.Error("nobody can log in until the users file is mended", "error", unreadable)
		}
		return nil, refusal.New(kerr.SaslAuthenticationFailed, "login failed: %v", err)
	}
	s.loggedIn.Store(done)
	return []byte(answer), nil
}

func (s *session) saslAuthenticate(_ context.Context, req kmsg.Request) (wire.Reply, error) {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	answer, err := s.stepLogin(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
	resp.SASLAuthBytes = answer
	resp.ErrorCode, resp.ErrorMessage = refusal.Explain(err)
	return wire.Reply{Response: resp}, err
}

var mechanismsByNumber = map[int8]listen.Mechanism{1: listen.SHA256, 2: listen.SHA512}

func (s *session) describeUsers(req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) {
	var accounts listen.Accounts
	if s.Users != nil {
		var err error
		accounts, err = s.Users.Accounts()
		resp.ErrorCode, resp.ErrorMessage = refusal.Explain(err)
	}
	var names []string
	for _, user := range req.Users {
		names = append(names, user.Name)
	}
	if len(names) == 0 {
		names = accounts.Names()
	}
	for _, name := range distinct(names) {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		for _, number := range []int8{1, 2} {
			if c, ok := accounts[name][mechanismsByNumber[number]]; ok {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: number, Iterations: int32(c.Iterations)})
			}
		}
		if result.CredentialInfos == nil {
			result.ErrorCode, result.ErrorMessage = refusal.Explain(refusal.New(kerr.ResourceNotFound, "there is no user %q", name))
		}
		resp.Results = append(resp.Results, result)
	}
}

// alterUsers makes all of a user's changes or none.
func (s *session) alterUsers(req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	var names []string
	for _, d := range req.Deletions {
		names = append(names, d.Name)
	}
	for _, u := range req.Upsertions {
		names = append(names, u.Name)
	}
	refused := map[string]error{}
	err := refusal.New(kerr.PolicyViolation, "this broker has no users; start it with --users")
	if s.Users != nil {
		err = s.Users.Change(func(accounts listen.Accounts) { alterAccounts(accounts, req, refused) })
	}
	for _, name := range distinct(names) {
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: name}
		result.ErrorCode, result.ErrorMessage = refusal.Explain(errors.Join(err, refused[name]))
		resp.Results = append(resp.Results, result)
	}
}

func alterAccounts(accounts listen.Accounts, req *kmsg.AlterUserSCRAMCredentialsRequest, refused map[string]error) {
	for _, d := range req.Deletions {
		if _, ok := accounts[d.Name][mechanismsByNumber[d.Mechanism]]; !ok {
			refused[d.Name] = refusal.New(kerr.ResourceNotFound, "user %q has no such credential", d.Name)
		}
	}
	for _, u := range req.Upsertions {
		if err := listen.CheckName(u.Name); err != nil {
			refused[u.Name] = refusal.New(kerr.UnacceptableCredential, "%v", err)
		} else if mechanismsByNumber[u.Mechanism] == "" {
			refused[u.Name] = fmt.Errorf("%w: number %d", kerr.UnsupportedSaslMechanism, u.Mechanism)
		} else if u.Iterations < listen.MinIterations || u.Iterations > listen.MaxIterations || len(u.Salt) == 0 || len(u.SaltedPassword) == 0 {
			refused[u.Name] = refusal.New(kerr.UnacceptableCredential, "a credential takes a salt, a password and %d to %d iterations", listen.MinIterations, listen.MaxIterations)
		}
	}
	for _, d := range req.Deletions {
		if refused[d.Name] == nil {
			if delete(accounts[d.Name], mechanismsByNumber[d.Mechanism]); len(accounts[d.Name]) == 0 {
				delete(accounts, d.Name)
			}
		}
	}
	for _, u := range req.Upsertions {
		if m := mechanismsByNumber[u.Mechanism]; refused[u.Name] == nil {
			accounts.Set(u.Name, m, m.Salted(u.SaltedPassword, u.Salt, int(u.Iterations)))
		}
	}
}
