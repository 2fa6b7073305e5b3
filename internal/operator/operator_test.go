package operator_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hashfold/hashfold/internal/operator"
	"github.com/hashfold/hashfold/internal/redistest"
)

type request struct {
	ID int64 `json:"id"`
}

func TestRefusalAndConsentSurviveTheTrip(t *testing.T) {
	refusal := &operator.Refusal{Cause: "no\r\nway", Details: []string{"a", "b"}, Next: "wait"}
	var mux operator.Mux
	operator.Handle(&mux, "refuse", func(context.Context, request) (int64, error) {
		return 0, fmt.Errorf("wrapped: %w", refusal)
	})
	operator.Handle(&mux, "ask", func(ctx context.Context, r request) (int64, error) {
		return r.ID, operator.Ask(ctx, "it is final")
	})

	if _, err := mux.Operate(t.Context(), "refuse", nil); err == nil || strings.ContainsAny(err.Error(), "\r\n") {
		t.Errorf("%q cannot be an error reply", err)
	}
	_, err := operator.Call[int64](t.Context(), &mux, "refuse", request{})
	if got, _ := errors.AsType[*operator.Refusal](err); !cmp.Equal(got, refusal) {
		t.Errorf("got %#v, want the refusal", err)
	}

	const id = 1<<62 + 1 // not exact as a float
	_, err = operator.Call[int64](t.Context(), &mux, "ask", request{id})
	if got, ok := errors.AsType[*operator.Consent](err); !ok || !cmp.Equal(got.Terms, []string{"it is final"}) {
		t.Errorf("got %#v, want to be asked", err)
	}
	if got, err := operator.Call[int64](operator.WithConsent(t.Context()), &mux, "ask", request{id}); got != id || err != nil {
		t.Errorf("with consent: %d, %v", got, err)
	}
}

func TestBadRequestsAreNotRun(t *testing.T) {
	var mux operator.Mux
	operator.Handle(&mux, "go", func(ctx context.Context, _ request) (bool, error) {
		err := operator.Ask(ctx, "it is final")
		if err == nil {
			t.Error("the handler went ahead")
		}
		return false, err
	})
	for _, c := range []struct{ verb, body, want string }{
		{"stop", `{}`, "this proxy has go"},
		{"go", `[1]`, "JSON object"},
		{"go", `{"id":`, "JSON object"},
		{"go", `{"consent":true,"dry_run":true}`, "dry_run"},
		{"go", `{"consent":false}`, "CONSENT"},
		{"GO", `null`, "CONSENT"},
	} {
		if _, err := mux.Operate(t.Context(), c.verb, []byte(c.body)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s: %v, want %q", c.verb, c.body, err, c.want)
		}
	}
}

func TestClientNamesWhatIsWrong(t *testing.T) {
	redis := redistest.Start(t, redistest.WithPassword("hunter2"))
	for _, c := range []struct {
		login operator.Login
		want  string
	}{
		{operator.Login{Addr: redistest.FreeAddr(t)}, "check that it runs"},
		{operator.Login{Addr: redis.Addr}, "HASHFOLD_PASSWORD"},
		{operator.Login{Addr: redis.Addr, Password: "hunter3"}, "refused the login"},
		{operator.Login{Addr: redis.Addr, Password: "hunter2"}, "is not a hashfold proxy"},
		{operator.Login{Addr: "redis://:hunter2@" + redis.Addr}, "is not a hashfold proxy"},
		{operator.Login{Addr: "redis://default:@" + redis.Addr, Password: "hunter2"}, "is not a hashfold proxy"},
	} {
		client, err := operator.NewClient(c.login)
		if err != nil {
			t.Fatal(err)
		}
		_, err = operator.Call[bool](t.Context(), client, "go", request{})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%v: %v, want %q and no password", c.login, err, c.want)
		}
		client.Close()
	}
}

func TestClientStopsWaitingWhenCancelled(t *testing.T) {
	redis := redistest.Start(t)
	client, err := operator.NewClient(operator.Login{Addr: redis.Addr})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	_, _ = client.Operate(t.Context(), "go", nil) // connects
	redis.Freeze()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := operator.Call[bool](ctx, client, "go", request{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
