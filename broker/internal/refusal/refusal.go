// Package refusal gives a Kafka error code a message of our own, and takes the two apart again for a reply.
package refusal

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

type refusal struct {
	code    *kerr.Error
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.code }

// New returns an error that [errors.Is] matches with code.
func New(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

// Code returns the code that a reply carries for err: 0 for nil.
func Code(err error) int16 {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Code
	}
	return kerr.UnknownServerError.Code
}

// Explain returns the code and the message that a reply carries for err.
func Explain(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	const maxMessageBytes = 1000 // it may quote a client's text, and old versions cannot carry a long string
	message := err.Error()
	return Code(err), new(message[:min(len(message), maxMessageBytes)])
}
