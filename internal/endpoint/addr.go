// Package endpoint reaches backends: it parses their addresses, keeps their
// credentials apart from those, and dials them, through Sentinel if need be.
package endpoint

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Credentials are an ACL user and its password. An empty user is "default".
type Credentials struct {
	User     string
	Password string
}

// String hides the password from logs.
func (Credentials) String() string { return "(credentials)" }

// Addr is a backend's address. Exactly one of Host, Path and Group is set.
type Addr struct {
	Host      string   // host:port
	Path      string   // a Unix socket
	Group     string   // a master's name in Sentinel
	Sentinels []string // host:port of each Sentinel, sorted
	TLS       bool
	DB        int // from a URL; no part of the text form

	login, sentinelLogin Credentials
}

// Parse reads one of:
//
//	host:port
//	/path/to/socket
//	redis[s]://[[user]:password@]host[:port][/db]
//	sentinel[s]://[[user]:password@]host[:port],.../group[/db][?sentinel_user=U&sentinel_password=P]
//
// Its errors never quote text that could be a password.
func Parse(text string) (Addr, error) {
	scheme, rest, isURL := strings.Cut(text, "://")
	switch {
	case isURL:
		return parseURL(strings.ToLower(scheme), rest)
	case strings.Contains(text, "@") && !strings.HasPrefix(text, "/"):
		return Addr{}, errors.New("an address with a password must be a URL: redis://user:password@host:port")
	case strings.Contains(text, "/") && !strings.ContainsFunc(text, isControl):
		return Addr{Path: text}, nil
	}
	host, err := parseHost(text, "")
	if err != nil {
		return Addr{}, fmt.Errorf("want host:port, a socket's path, or a URL such as redis://user:password@host:port: %w", err)
	}
	return Addr{Host: host}, nil
}

func parseURL(scheme, rest string) (Addr, error) {
	if !slices.Contains([]string{"redis", "rediss", "sentinel", "sentinels"}, scheme) {
		return Addr{}, errors.New("a backend's URL starts with redis://, rediss://, sentinel:// or sentinels://")
	}
	a := Addr{TLS: scheme == "rediss" || scheme == "sentinels"}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	err := a.parseQuery(query)
	if at := strings.LastIndexByte(hosts, '@'); err == nil && at >= 0 {
		a.login, err = parseLogin(hosts[:at])
		hosts = hosts[at+1:]
	}
	switch {
	case err != nil:
	case strings.HasPrefix(scheme, "sentinel"):
		path, err = a.parseGroup(hosts, path)
	default:
		a.Host, err = parseHost(hosts, "6379")
	}
	if err == nil && path != "" {
		if a.DB, err = strconv.Atoi(path); err != nil || a.DB < 0 {
			err = errors.New("the database must be a number")
		}
	}
	if err != nil {
		return Addr{}, fmt.Errorf("bad %s:// URL: %w (in a password, write / ? and %% as %%2F %%3F and %%25)", scheme, err)
	}
	return a, nil
}

func (a *Addr) parseQuery(query string) error {
	options, err := url.ParseQuery(query)
	a.sentinelLogin = Credentials{options.Get("sentinel_user"), options.Get("sentinel_password")}
	options.Del("sentinel_user")
	options.Del("sentinel_password")
	if err != nil || len(options) > 0 {
		return errors.New("the only options are sentinel_user and sentinel_password")
	}
	return nil
}

// parseGroup returns what follows the group's name in path.
func (a *Addr) parseGroup(hosts, path string) (string, error) {
	for host := range strings.SplitSeq(hosts, ",") {
		host, err := parseHost(host, "26379")
		if err != nil {
			return "", err
		}
		a.Sentinels = append(a.Sentinels, host)
	}
	slices.Sort(a.Sentinels)
	a.Group, path, _ = strings.Cut(path, "/")
	if a.Group == "" || strings.ContainsAny(a.Group, "@ ") || strings.ContainsFunc(a.Group, isControl) {
		return "", errors.New("the master's name must follow the Sentinels, as in sentinel://host:26379/mymaster")
	}
	return path, nil
}

func parseLogin(text string) (Credentials, error) {
	user, password, both := strings.Cut(text, ":")
	if !both {
		user, password = "", user // as redis-cli reads it
	}
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return Credentials{}, errors.New("the user or password has a bad % escape")
	}
	return Credentials{user, password}, nil
}

func parseHost(text, defaultPort string) (string, error) {
	if defaultPort != "" && (!strings.Contains(text, ":") || strings.HasSuffix(text, "]")) {
		text += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return "", errors.New("a host and a port are needed")
	}
	if host == "" || strings.ContainsAny(host, " ,@/?") || strings.ContainsFunc(host, isControl) {
		return "", errors.New("the host is empty or malformed")
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 {
		return "", errors.New("the port must be from 1 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(n, 10)), nil
}

func isControl(r rune) bool { return r < ' ' || r == 0x7f }

// String returns the address in one standard form, without credentials or database.
func (a Addr) String() string {
	switch {
	case a.Group != "" && a.TLS:
		return "sentinels://" + strings.Join(a.Sentinels, ",") + "/" + a.Group
	case a.Group != "":
		return "sentinel://" + strings.Join(a.Sentinels, ",") + "/" + a.Group
	case a.Path != "":
		return a.Path
	case a.TLS:
		return "rediss://" + a.Host
	}
	return a.Host
}

// Credentials returns those written in the address, if any.
func (a Addr) Credentials() Credentials { return a.login }

// WithCredentials returns the address as if it had been written with c.
func (a Addr) WithCredentials(c Credentials) Addr {
	a.login = c
	return a
}
