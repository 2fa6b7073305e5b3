package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// ListenTLS names the PEM files for TLS with clients.
type ListenTLS struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	// ClientCA, if set, must have signed a certificate that each client shows.
	ClientCA string `yaml:"client_ca"`
}

// Config reads the files. It returns nil if none is set.
func (t ListenTLS) Config() (*tls.Config, error) {
	if t == (ListenTLS{}) {
		return nil, nil
	}
	certificates, err := keyPair(t.Cert, t.Key)
	if err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: certificates}
	if t.ClientCA != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		if config.ClientCAs, err = authorities(t.ClientCA); err != nil {
			return nil, fmt.Errorf("tls.client_ca: %w", err)
		}
	}
	return config, nil
}

// BackendTLS names the PEM files for TLS with backends.
type BackendTLS struct {
	// CA, if set, is trusted instead of the system's authorities.
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Config reads the files. It returns nil if none is set, and leaves ServerName
// to the dialer.
func (t BackendTLS) Config() (*tls.Config, error) {
	if t == (BackendTLS{}) {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	var err error
	if t.Cert != "" || t.Key != "" {
		if config.Certificates, err = keyPair(t.Cert, t.Key); err != nil {
			return nil, fmt.Errorf("backend.tls: %w", err)
		}
	}
	if t.CA != "" {
		if config.RootCAs, err = authorities(t.CA); err != nil {
			return nil, fmt.Errorf("backend.tls.ca: %w", err)
		}
	}
	return config, nil
}

func keyPair(certFile, keyFile string) ([]tls.Certificate, error) {
	if certFile == "" || keyFile == "" {
		return nil, errors.New("both cert and key are needed")
	}
	// Read apart from the certificate, since the error would repeat a key that
	// was given in place of its path.
	key, err := os.ReadFile(keyFile)
	if err != nil {
		return nil, fmt.Errorf("the file that key names cannot be read: %w", errors.Unwrap(err))
	}
	cert, err := os.ReadFile(certFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	return []tls.Certificate{pair}, err
}

func authorities(path string) (*x509.CertPool, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
