package flow

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/millrace-io/millrace/serde"
)

// Rejected marks an error as the record's fault: it goes to the dead letters.
type Rejected struct{ Err error }

func (r Rejected) Error() string { return r.Err.Error() }
func (r Rejected) Unwrap() error { return r.Err }

// Retriable marks an error as passing: the call is made again.
type Retriable struct{ Err error }

func (r Retriable) Error() string { return r.Err.Error() }
func (r Retriable) Unwrap() error { return r.Err }

// IsRejected reports whether err asks for a dead letter.
func IsRejected(err error) bool { return errors.As(err, new(Rejected)) }

// IsRetriable reports whether err asks for another attempt.
func IsRetriable(err error) bool { return errors.As(err, new(Retriable)) }

// Causes of dead letters.
var (
	ErrLate    = errors.New("late")
	ErrNullKey = errors.New("the record has no key, and this step needs one; give it one with KeyBy")
	ErrSkipped = errors.New("skipped by an operator")
)

// GiveUp dead-letters the current record. Where no input record caused it, the letter holds the key and value at hand.
func GiveUp[K, V any](c *Context, key K, value V, cause error) error {
	origin := c.Origin
	if origin == nil {
		origin = &Origin{Partition: c.Partition}
		origin.Offset, origin.Time, origin.Headers = -1, c.Time, c.Headers
		origin.Key, origin.Value = Show(key), Show(value)
	}
	return c.DeadLetter(origin, cause)
}

// Show encodes a value for a dead letter.
func Show[T any](v T) []byte {
	data, err := serde.For[T]().Codec(serde.Site{}).Append([]byte{}, v)
	if err != nil {
		return fmt.Appendf(nil, "%+v", v)
	}
	return data
}

// Panicked turns a recovered value into an error with the stack from where it arose. Call it in the deferred function.
func Panicked(recovered any) error {
	stack := string(debug.Stack())
	if _, below, ok := strings.Cut(stack, "\npanic("); ok {
		stack = "panic(" + below
	}
	return fmt.Errorf("panic: %v\n%s", recovered, stack)
}
