package admin

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashfold/hashfold/internal/config"
)

// guard keeps the page to those who may use the proxy.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch accounts := s.Accounts(); {
		case len(accounts) > 0 && !loggedIn(r, accounts):
			w.Header().Set("WWW-Authenticate", `Basic realm="hashfold", charset="UTF-8"`)
			http.Error(w, `Log in as one of the proxy's users. A lone password belongs to "default".`, http.StatusUnauthorized)
		case len(accounts) == 0 && !s.knownHost(r.Host):
			http.Error(w, "Without a password, this page is served only by IP address or as localhost. "+
				"Use one of those, or give the proxy a password.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func loggedIn(r *http.Request, accounts []config.Account) bool {
	user, password, ok := r.BasicAuth()
	// Digests have one length, so comparing them tells nothing of a password's.
	given := sha256.Sum256([]byte(password))
	for _, account := range accounts {
		want := sha256.Sum256([]byte(account.Password))
		if subtle.ConstantTimeCompare(given[:], want[:]) == 1 && ok && account.Name == cmp.Or(user, "default") {
			return true
		}
	}
	return false
}

// knownHost stops DNS rebinding, in which a web site points its own name at
// this port, so that a visitor's browser lets it read the replies.
func (s *Server) knownHost(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return net.ParseIP(host) != nil || strings.EqualFold(host, "localhost") || s.Host != "" && strings.EqualFold(host, s.Host)
}
