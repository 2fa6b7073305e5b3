package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Refusal is a step that hashfold will not take as things stand.
type Refusal struct {
	Cause string `json:"cause"`
	// Details are the keys, clients or shards at fault, one a line.
	Details []string `json:"details,omitempty"`
	// Next is what the operator should do about it.
	Next string `json:"next,omitempty"`
}

// Refuse returns a *Refusal.
func Refuse(cause, next string, details ...string) error {
	return &Refusal{Cause: cause, Next: next, Details: details}
}

// CheckDatabase refuses a --db that a pool with count databases lacks.
func CheckDatabase(db, count int) error {
	switch {
	case db >= 0 && db < count:
		return nil
	case count == 1:
		return Refuse(fmt.Sprintf("there is no database %d", db), "leave --db out: this pool has one database, which its clients know as 0")
	}
	return Refuse(fmt.Sprintf("there is no database %d", db), fmt.Sprintf("give --db from 0 to %d", count-1))
}

func (r *Refusal) Error() string {
	text := r.Cause + bullets(r.Details)
	if r.Next != "" {
		text += "\nNext: " + r.Next
	}
	return text
}

// Consent lists what the operator must agree to before a step is taken.
type Consent struct {
	Terms []string `json:"terms"`
}

func (c *Consent) Error() string { return "this needs your consent:" + bullets(c.Terms) }

func bullets(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString("\n  - " + line)
	}
	return text.String()
}

type consentKey struct{}

// WithConsent marks the requests made or handled under ctx as agreed to.
func WithConsent(ctx context.Context) context.Context {
	return context.WithValue(ctx, consentKey{}, true)
}

// Consented reports whether the request came with the operator's consent.
func Consented(ctx context.Context) bool { return ctx.Value(consentKey{}) != nil }

// Ask returns a *Consent, unless there are no terms or the request came with
// consent. The whole request is then repeated, so a handler asks once, with all
// its terms, before it changes anything.
func Ask(ctx context.Context, terms ...string) error {
	if len(terms) == 0 || Consented(ctx) {
		return nil
	}
	return &Consent{Terms: terms}
}

// An error reply is one line of text, so these two travel as a code and JSON.
const (
	refusalCode = "REFUSED "
	consentCode = "CONSENT "
)

func encodeError(err error) error {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		data, _ := json.Marshal(refusal) // strings always encode
		return fmt.Errorf("%s%s", refusalCode, data)
	}
	if consent, ok := errors.AsType[*Consent](err); ok {
		data, _ := json.Marshal(consent)
		return fmt.Errorf("%s%s", consentCode, data)
	}
	return err
}

func decodeError(reply string) error {
	reply = strings.TrimPrefix(reply, "ERR ")
	for code, err := range map[string]error{refusalCode: new(Refusal), consentCode: new(Consent)} {
		if data, ok := strings.CutPrefix(reply, code); ok && json.Unmarshal([]byte(data), err) == nil {
			return err
		}
	}
	return errors.New(reply)
}
