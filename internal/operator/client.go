package operator

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/hashfold/hashfold/internal/endpoint"
)

// Caller carries a request to a handler. A *Client does so over the network,
// and a *Mux within the process.
type Caller interface {
	Operate(ctx context.Context, verb string, request []byte) ([]byte, error)
}

// Call runs a verb. A *Refusal or *Consent from its handler comes back as such.
func Call[Response, Request any](ctx context.Context, c Caller, verb string, request Request) (Response, error) {
	var response Response
	body, err := encodeRequest(ctx, request)
	if err != nil {
		return response, err
	}
	reply, err := c.Operate(ctx, verb, body)
	if err != nil {
		if ctx.Err() != nil {
			return response, ctx.Err()
		}
		if errors.Is(err, ErrUnreachable) {
			return response, err
		}
		return response, decodeError(err.Error())
	}
	if err := json.Unmarshal(reply, &response); err != nil {
		return response, fmt.Errorf("bad reply to %s (%w): use the same version of hashfold as the proxy", verb, err)
	}
	return response, nil
}

func encodeRequest[Request any](ctx context.Context, request Request) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil || !Consented(ctx) {
		return body, err
	}
	members, err := parseObject(body)
	if err != nil {
		return nil, err
	}
	members[consentMember] = json.RawMessage("true")
	return json.Marshal(members)
}

// ErrUnreachable marks a request that got no answer.
var ErrUnreachable = errors.New("no answer from the proxy")

// Login says how to reach a proxy.
type Login struct {
	// Addr is host:port, a socket path, or a redis:// or rediss:// URL.
	Addr string
	// User and Password serve unless the URL has its own.
	User, Password string
	// TLS, if set, turns TLS on whatever the form of Addr.
	TLS *tls.Config
}

// Client is a proxy's client. It connects when first used, and again after a
// failure, but never repeats a request. It is safe for concurrent use.
type Client struct {
	addr   endpoint.Addr
	dialer *endpoint.Dialer
	redis  *redis.Client
}

// NewClient returns a client of the proxy that l names.
func NewClient(l Login) (*Client, error) {
	addr, err := endpoint.Parse(l.Addr)
	switch {
	case err != nil:
		return nil, err
	case addr.Group != "":
		return nil, errors.New("a proxy's address is host:port, a socket path, or a redis:// or rediss:// URL")
	}
	addr.TLS = addr.TLS || l.TLS != nil
	login := endpoint.Credentials{User: l.User, Password: l.Password}
	if own := addr.Credentials(); own.Password == "" && own.User != "" {
		addr = addr.WithCredentials(endpoint.Credentials{User: own.User, Password: l.Password})
	}
	c := &Client{addr: addr, dialer: endpoint.NewDialer(endpoint.Settings{Credentials: login, TLS: l.TLS})}
	// A plan reads every key, so a reply may take any time.
	c.redis = endpoint.NewClient(addr.String(), c.dial).WithTimeout(0)
	return c, nil
}

// dialError is a failure before the request was sent.
type dialError struct{ cause error }

func (e dialError) Error() string { return e.cause.Error() }

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	conn, err := c.dialer.Dial(ctx, c.addr, endpoint.Options{Name: "hashfold-cli"})
	if err != nil {
		return nil, dialError{err}
	}
	return conn.Conn, nil
}

// Close closes the client's connections.
func (c *Client) Close() error { return c.redis.Close() }

// Operate sends one request and waits for its reply, or until ctx ends.
func (c *Client) Operate(ctx context.Context, verb string, request []byte) ([]byte, error) {
	// go-redis heeds a context's deadline, but not its cancellation.
	done := make(chan *redis.Cmd, 1)
	go func() { done <- c.redis.Do(ctx, "HASHFOLD", verb, request) }()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case cmd := <-done:
		reply, err := cmd.Text()
		return []byte(reply), c.explain(err)
	}
}

func (c *Client) explain(err error) error {
	if err == nil {
		return nil
	}
	if failed, ok := errors.AsType[dialError](err); ok {
		if refusal, ok := errors.AsType[endpoint.Refusal](failed.cause); ok {
			return fmt.Errorf("the proxy at %s refused the login (%w): "+
				"set HASHFOLD_PASSWORD, and pass --user unless the user is \"default\"", c.addr, refusal)
		}
		return fmt.Errorf("%w at %s (%w): check that it runs, and --proxy and the TLS flags", ErrUnreachable, c.addr, failed)
	}
	if _, ok := errors.AsType[redis.Error](err); !ok {
		return fmt.Errorf("%w at %s (%w): the request may have run, so check before you repeat it", ErrUnreachable, c.addr, err)
	}
	if strings.HasPrefix(err.Error(), "ERR unknown command") {
		return fmt.Errorf("%s is not a hashfold proxy: give --proxy the address that `hashfold serve` listens on", c.addr)
	}
	return err
}
