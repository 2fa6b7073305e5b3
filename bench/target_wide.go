package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// startTLS has TLS between the clients and the proxy.
func startTLS(l *lab) (*target, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	if _, err := l.file("proxy.pem", string(certPEM)+string(keyPEM)); err != nil {
		return nil, err
	}
	config, err := l.file("tls.yml", "tls: {cert: proxy.pem, key: proxy.pem}\n")
	if err != nil {
		return nil, err
	}
	t, err := hashfoldWith(shardCount, "--config", config)(l)
	if err != nil {
		return nil, err
	}
	t.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	t.tls.RootCAs.AppendCertsFromPEM(certPEM)
	return t, nil
}

// foldedAmong starts the load's rule last of n.
func foldedAmong(n int) starter {
	return func(l *lab) (*target, error) {
		t, err := startPlain(l)
		for i := 1; err == nil && i <= n; i++ {
			template := fmt.Sprintf("user%d:<id>:<field>", i)
			if i == n {
				template = rule
			}
			_, err = l.operate(t, "migrate", "start", template, "--no-dual-write")
		}
		return t, err
	}
}

func startCluster(l *lab) (*target, error) {
	const slots = 16384
	t, err := l.newTarget(shardCount, "--cluster-enabled", "yes")
	if err != nil {
		return nil, err
	}
	for i, node := range t.shards {
		add := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * slots / shardCount; slot < (i+1)*slots/shardCount; slot++ {
			add = append(add, strconv.Itoa(slot))
		}
		commands := [][]string{add, {"CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i + 1)}}
		for _, other := range t.shards[:i] {
			commands = append(commands, []string{"CLUSTER", "MEET", "127.0.0.1", other.Port()})
		}
		for _, command := range commands {
			if _, err := ask(node.Addr, command...); err != nil {
				return nil, err
			}
		}
	}
	for _, node := range t.shards {
		err := node.Await(l.ctx, func() bool {
			info, _ := ask(node.Addr, "CLUSTER", "INFO")
			return strings.Contains(info.text, "cluster_state:ok")
		})
		if err != nil {
			return nil, err
		}
	}
	return t, l.serve(t, t.shards[:1])
}
