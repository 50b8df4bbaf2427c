package schema

import (
	"fmt"
	"net/http"
)

// The codes of Confluent's API. The HTTP status is a code's first three digits.
const (
	codeSubjectNotFound       = 40401
	codeVersionNotFound       = 40402
	codeSchemaNotFound        = 40403
	codeSubjectSoftDeleted    = 40404
	codeSubjectNotSoftDeleted = 40405
	codeVersionSoftDeleted    = 40406
	codeVersionNotSoftDeleted = 40407
	codeNoSubjectConfig       = 40408
	codeNoSubjectMode         = 40409
	codeIncompatible          = http.StatusConflict
	codeBadSchema             = 42201
	codeBadVersion            = 42202
	codeBadConfig             = 42203
	codeBadMode               = 42204
	codeNotPermitted          = 42205
	codeReferenced            = 42206
	codeBadSubject            = 42208
	codeTooLarge              = 42209
	codeStore                 = 50001
	codeTimeout               = 50002
)

// An apiError is the body of a reply that is not a success.
type apiError struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func refuse(code int, format string, args ...any) error {
	return &apiError{code, fmt.Sprintf(format, args...)}
}

func (e *apiError) Error() string { return e.Message }

func (e *apiError) status() int {
	if e.Code >= 1000 {
		return e.Code / 100
	}
	return e.Code
}

func subjectNotFound(subject string) error {
	return refuse(codeSubjectNotFound, "Subject '%s' not found.", subject)
}
