package llama

import "errors"

// ErrInvalid marks flags or settings that can never work as they are written.
var ErrInvalid = errors.New("invalid")

// Invalid returns an error that reads as err does, and matches ErrInvalid as well. It keeps nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return invalidError{err}
}

type invalidError struct{ error }

func (e invalidError) Unwrap() []error { return []error{e.error, ErrInvalid} }
