package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// CertFiles holds the paths of PEM files: a certificate authority, and two
// certificates that it signed for localhost, 127.0.0.1 and ::1.
type CertFiles struct {
	CA                    string
	ServerCert, ServerKey string
	ClientCert, ClientKey string

	roots  *x509.CertPool
	client tls.Certificate
}

// Certs makes a new authority and its certificates.
func Certs(t testing.TB) *CertFiles {
	t.Helper()
	ca := issue(t, "hashfold test CA", nil)
	server, client := issue(t, "server", ca), issue(t, "client", ca)
	c := &CertFiles{
		CA:         ca.certFile,
		ServerCert: server.certFile, ServerKey: server.keyFile,
		ClientCert: client.certFile, ClientKey: client.keyFile,
		roots:  x509.NewCertPool(),
		client: tls.Certificate{Certificate: [][]byte{client.cert.Raw}, PrivateKey: client.key},
	}
	c.roots.AddCert(ca.cert)
	return c
}

// ClientConfig trusts the authority and presents the client certificate.
func (c *CertFiles) ClientConfig() *tls.Config {
	return &tls.Config{RootCAs: c.roots, Certificates: []tls.Certificate{c.client}, ServerName: "localhost"}
}

// WithTLS gives a server a second port, TLSAddr. A client certificate is optional
// there, unless WithArgs("--tls-auth-clients", "yes") follows.
func WithTLS(c *CertFiles) Option {
	return func(s *settings) {
		s.TLS = true
		s.Args = append(s.Args, "--tls-cert-file", c.ServerCert, "--tls-key-file", c.ServerKey,
			"--tls-ca-cert-file", c.CA, "--tls-auth-clients", "optional")
	}
}

type identity struct {
	cert              *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// issue makes a certificate signed by ca, or an authority if ca is nil.
func issue(t testing.TB, name string, ca *identity) *identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if ca == nil {
		template.IsCA = true
		template.KeyUsage = x509.KeyUsageCertSign
		ca = &identity{cert: template, key: key}
	} else {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
		template.DNSNames = []string{"localhost"}
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.cert, &key.PublicKey, ca.key)
	check(t, err)
	cert, err := x509.ParseCertificate(certDER)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	dir := t.TempDir()
	write := func(file, kind string, der []byte) string {
		path := filepath.Join(dir, file)
		check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return &identity{cert, key, write("cert.pem", "CERTIFICATE", certDER), write("key.pem", "PRIVATE KEY", keyDER)}
}
