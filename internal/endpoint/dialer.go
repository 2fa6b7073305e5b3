package endpoint

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"
)

// DialTimeout bounds connecting and logging in.
const DialTimeout = 2 * time.Second

// Settings are one proxy's secrets. They are never shared with other proxies.
type Settings struct {
	// Credentials serve every backend whose address came with none. If there
	// are none here either, the first backend's serve.
	Credentials Credentials
	// Sentinel is the same for the Sentinels themselves.
	Sentinel Credentials
	// Backends are the configured addresses, for the credentials in them.
	Backends []Addr
	// TLS serves rediss:// and sentinels://. Nil trusts the system's roots.
	TLS *tls.Config
	// Timeout replaces DialTimeout, if it is set.
	Timeout time.Duration
}

// Dialer connects to backends. It is safe for concurrent use, and its zero
// value has no credentials.
type Dialer struct {
	mu       sync.Mutex
	settings Settings
	learned  []Addr            // addresses with credentials that no setting holds
	masters  map[string]string // by address: the last answer for each followed group
}

// NewDialer returns a Dialer with the given settings.
func NewDialer(s Settings) *Dialer { return &Dialer{settings: s} }

// Update replaces the settings. Open connections are not affected.
func (d *Dialer) Update(s Settings) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.settings = s
}

// Learn keeps the credentials in an address, so that they are found from its text
// form. They outlast Update, but yield to those of a configured backend.
func (d *Dialer) Learn(a Addr) {
	if a.login == (Credentials{}) && a.sentinelLogin == (Credentials{}) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.learned = slices.DeleteFunc(slices.Clone(d.learned), func(b Addr) bool { return b.String() == a.String() })
	d.learned = append(d.learned, a)
}

// Credentials returns those that Dial would use for a.
func (d *Dialer) Credentials(a Addr) Credentials {
	return d.lookUp(a, func(a Addr) Credentials { return a.login })
}

func (d *Dialer) lookUp(a Addr, of func(Addr) Credentials) Credentials {
	d.mu.Lock()
	s, learned := d.settings, d.learned
	d.mu.Unlock()
	choices, text := []Addr{a}, a.String()
	for _, b := range slices.Concat(s.Backends, learned) {
		if b.String() == text {
			choices = append(choices, b)
		}
	}
	choices = append(choices, Addr{login: s.Credentials, sentinelLogin: s.Sentinel})
	if known := slices.Concat(s.Backends, learned); len(known) > 0 {
		choices = append(choices, known[0])
	}
	for _, choice := range choices {
		if c := of(choice); c != (Credentials{}) {
			return c
		}
	}
	return Credentials{}
}

// Options say how to prepare a connection.
type Options struct {
	DB    int
	RESP3 bool
	// Name is what CLIENT LIST shows.
	Name string
	// Wrap, if set, is applied to the socket, beneath TLS.
	Wrap func(net.Conn) net.Conn
}

// Dial connects, logs in, names the connection and selects its database.
// It works while the server is busy with a script, if DB is 0.
func (d *Dialer) Dial(ctx context.Context, a Addr, o Options) (*Conn, error) {
	d.mu.Lock()
	timeout := cmp.Or(d.settings.Timeout, DialTimeout)
	d.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	host := a.Host
	if a.Group != "" {
		var err error
		if host, err = d.Master(ctx, a); err != nil {
			return nil, err
		}
	}
	c, err := d.connect(ctx, Addr{Host: host, Path: a.Path, TLS: a.TLS}, o.Wrap)
	if err != nil {
		return nil, err
	}
	if err := c.logIn(ctx, d.Credentials(a), o, a.Group != ""); err != nil {
		c.Abort()
		return nil, fmt.Errorf("%s: %w", a, err)
	}
	return c, nil
}

func (d *Dialer) connect(ctx context.Context, a Addr, wrap func(net.Conn) net.Conn) (*Conn, error) {
	network, target := "tcp", a.Host
	if a.Path != "" {
		network, target = "unix", a.Path
	}
	raw, err := new(net.Dialer).DialContext(ctx, network, target)
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: raw, Target: target, raw: raw}
	if wrap != nil {
		c.Conn = wrap(raw)
	}
	c.socket = c.Conn
	if a.TLS {
		// The handshake happens at the first write, under that write's deadline.
		c.Conn = tls.Client(c.socket, d.tlsConfig(a.Host))
	}
	return c, nil
}

func (d *Dialer) tlsConfig(hostPort string) *tls.Config {
	d.mu.Lock()
	config := d.settings.TLS.Clone()
	d.mu.Unlock()
	if config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(hostPort)
	}
	return config
}

// logIn names the connection with HELLO, because Redis 6.2 counts
// CLIENT SETNAME as dangerous and a busy server refuses it.
func (c *Conn) logIn(ctx context.Context, login Credentials, o Options, mustBeMaster bool) error {
	hello := []string{"HELLO", "2"}
	if o.RESP3 {
		hello[1] = "3"
	}
	if login != (Credentials{}) {
		if login.User == "" {
			login.User = "default"
		}
		hello = append(hello, "AUTH", login.User, login.Password)
	}
	if o.Name != "" {
		hello = append(hello, "SETNAME", o.Name)
	}
	reply, err := c.Call(ctx, hello...)
	if err != nil {
		return explainLogin(err)
	}
	c.Hello = parseHello(reply)
	if mustBeMaster && c.Hello.Role != "master" {
		return fmt.Errorf("%s is not a master, though Sentinel names it", c.Target)
	}
	if o.DB != 0 {
		_, err = c.Call(ctx, "SELECT", strconv.Itoa(o.DB))
	}
	return err
}
