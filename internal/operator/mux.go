// Package operator carries operator commands from the command line to a running
// proxy. A request is `HASHFOLD <verb> <json object>`, and its reply is JSON in a
// bulk string, or an error. The object's member "consent" belongs to this package.
package operator

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashfold/hashfold/internal/keyspace"
)

const consentMember = "consent"

// Mux maps verbs to their handlers. Its zero value is empty. It is safe for
// concurrent use once every verb has been added.
type Mux struct {
	verbs map[string]func(context.Context, []byte) ([]byte, error)
}

// Handle adds a verb. Request must be a struct.
func Handle[Request, Response any](m *Mux, verb string, handler func(context.Context, Request) (Response, error)) {
	if m.verbs[verb] != nil {
		panic("operator: two handlers for " + verb)
	}
	if m.verbs == nil {
		m.verbs = map[string]func(context.Context, []byte) ([]byte, error){}
	}
	m.verbs[verb] = func(ctx context.Context, body []byte) ([]byte, error) {
		// An older proxy must not carry out a request while ignoring one of its options.
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		var request Request
		if err := decoder.Decode(&request); err != nil {
			return nil, fmt.Errorf("bad request for %s (%w): use the same version of hashfold as the proxy", verb, err)
		}
		response, err := handler(ctx, request)
		if err != nil {
			return nil, encodeError(err)
		}
		return json.Marshal(response)
	}
}

// Operate runs one request. An empty request stands for an empty object.
func (m *Mux) Operate(ctx context.Context, verb string, request []byte) ([]byte, error) {
	handler := m.verbs[strings.ToLower(verb)]
	if handler == nil {
		return nil, fmt.Errorf("unknown operator command %s: this proxy has %s",
			keyspace.Text(verb), strings.Join(slices.Sorted(maps.Keys(m.verbs)), ", "))
	}
	members, err := parseObject(request)
	if err != nil {
		return nil, err
	}
	if string(members[consentMember]) == "true" {
		ctx = WithConsent(ctx)
	}
	delete(members, consentMember)
	if request, err = json.Marshal(members); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func parseObject(data []byte) (map[string]json.RawMessage, error) {
	var members map[string]json.RawMessage
	if len(data) > 0 {
		if err := json.Unmarshal(data, &members); err != nil {
			return nil, fmt.Errorf("the request must be a JSON object: %w", err)
		}
	}
	if members == nil {
		members = map[string]json.RawMessage{}
	}
	return members, nil
}
