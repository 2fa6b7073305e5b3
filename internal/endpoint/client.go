package endpoint

import (
	"context"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// replyTimeout is for calls whose context has no earlier deadline. It leaves
// room to dump or restore a huge key.
const replyTimeout = time.Minute

// go-redis would print every failed dial, which its caller is told of anyway.
type silence struct{}

func (silence) Printf(context.Context, string, ...any) {}

func init() { redis.SetLogger(silence{}) }

// Client returns a go-redis client whose connections are made by Dial.
func (d *Dialer) Client(a Addr, o Options) *redis.Client {
	o.RESP3 = false
	return NewClient(a.String(), func(ctx context.Context) (net.Conn, error) {
		c, err := d.Dial(ctx, a, o)
		if err != nil {
			return nil, err
		}
		return c.Conn, nil
	})
}

// NewClient returns a go-redis client that never repeats a command. Its
// connections come from dial, logged in and with their database selected.
func NewClient(label string, dial func(context.Context) (net.Conn, error)) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr:                     label,
		Dialer:                   func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		MaxRetries:               -1,
		DialerRetries:            1,
		Protocol:                 2,
		ContextTimeoutEnabled:    true,
		DisableIdentity:          true,
		ReadTimeout:              replyTimeout,
		WriteTimeout:             replyTimeout,
		PoolSize:                 256,
		PipelinePoolSize:         -1, // a pool of their own would shut for a second after ten failed dials
		MaxIdleConns:             16,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
}
