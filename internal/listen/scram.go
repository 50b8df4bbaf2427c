package listen

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"hash"
	"strconv"
	"strings"
)

// A Mechanism is a kind of SCRAM (RFC 5802), by its SASL name.
type Mechanism string

const (
	SHA256 Mechanism = "SCRAM-SHA-256"
	SHA512 Mechanism = "SCRAM-SHA-512"

	// The iterations that Kafka allows.
	MinIterations, MaxIterations = 4096, 16384
)

// Mechanisms are all that a user can have a credential for.
var Mechanisms = []Mechanism{SHA256, SHA512}

// ErrLogin does not say whether the name or the password was wrong.
var ErrLogin = errors.New("wrong user name or password")

func (m Mechanism) hash() hash.Hash {
	if m == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

func (m Mechanism) sum(data []byte) []byte {
	h := m.hash()
	h.Write(data)
	return h.Sum(nil)
}

func (m Mechanism) sign(key []byte, text string) []byte {
	h := hmac.New(m.hash, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// A Credential checks a password and cannot be used in its place.
type Credential struct {
	Iterations                 int
	salt, storedKey, serverKey []byte
}

// Salted returns the credential for a password that the client has already salted.
func (m Mechanism) Salted(saltedPassword, salt []byte, iterations int) Credential {
	return Credential{iterations, salt, m.sum(m.sign(saltedPassword, "Client Key")), m.sign(saltedPassword, "Server Key")}
}

func (m Mechanism) derive(password string, salt []byte, iterations int) (Credential, error) {
	salted, err := pbkdf2.Key(m.hash, password, salt, iterations, m.hash().Size())
	return m.Salted(salted, salt, iterations), err
}

// An Exchange is the server's side of one SCRAM login.
type Exchange struct {
	users      *Users
	mechanism  Mechanism
	credential Credential
	header     string // the start of the client's first message
	nonce      string
	transcript string
}

// Exchange starts a login.
func (u *Users) Exchange(m Mechanism) *Exchange { return &Exchange{users: u, mechanism: m} }

var (
	errMalformed = errors.New("malformed SCRAM message")
	unescapeName = strings.NewReplacer("=2C", ",", "=3D", "=")
	encode       = base64.StdEncoding.EncodeToString
)

// Step answers the client's first message and then its second, after which the user is logged in.
func (e *Exchange) Step(message string) (answer string, done bool, err error) {
	if e.transcript == "" {
		answer, err = e.challenge(message)
		return answer, false, err
	}
	answer, err = e.verify(message)
	return answer, err == nil, err
}

func (e *Exchange) challenge(message string) (string, error) {
	fields := strings.Split(message, ",")
	if len(fields) < 4 || fields[0] != "n" && fields[0] != "y" {
		return "", errMalformed
	}
	name, named := strings.CutPrefix(fields[2], "n=")
	nonce, fresh := strings.CutPrefix(fields[3], "r=")
	if !named || !fresh || nonce == "" {
		return "", errMalformed
	}
	if fields[1] != "" && fields[1] != "a="+name {
		return "", errors.New("a user cannot act as another")
	}
	e.credential, _ = e.users.credential(unescapeName.Replace(name), e.mechanism)
	e.header, e.nonce = fields[0]+","+fields[1]+",", nonce+rand.Text()
	answer := "r=" + e.nonce + ",s=" + encode(e.credential.salt) + ",i=" + strconv.Itoa(e.credential.Iterations)
	e.transcript = message[len(e.header):] + "," + answer + ","
	return answer, nil
}

func (e *Exchange) verify(message string) (string, error) {
	signed, proofText, _ := strings.Cut(message, ",p=")
	proof, err := base64.StdEncoding.DecodeString(proofText)
	fields := strings.Split(signed, ",")
	// librdkafka before 2.6.1 puts its own nonce before the whole one once more.
	if err != nil || len(fields) < 2 || fields[0] != "c="+encode([]byte(e.header)) || !strings.HasSuffix(fields[1], e.nonce) {
		return "", errMalformed
	}
	m, transcript := e.mechanism, e.transcript+signed
	clientKey := m.sign(e.credential.storedKey, transcript)
	if len(proof) != len(clientKey) {
		return "", errMalformed
	}
	subtle.XORBytes(clientKey, clientKey, proof)
	if !hmac.Equal(m.sum(clientKey), e.credential.storedKey) {
		return "", ErrLogin
	}
	return "v=" + encode(m.sign(e.credential.serverKey, transcript)), nil
}
