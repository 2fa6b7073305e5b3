package config

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/tidwall/redcon"

	"github.com/hashfold/hashfold/internal/redisserver"
	"github.com/hashfold/hashfold/internal/redistest"
	"github.com/hashfold/hashfold/router"
)

// startWitness serves a backend that answers every command with its own address.
func startWitness(t *testing.T, network, addr string) string {
	t.Helper()
	ln, err := net.Listen(network, addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	addr = ln.Addr().String()
	go func() {
		// It ends, with an error, when the listener is closed.
		_ = redcon.Serve(ln, func(c redcon.Conn, _ redcon.Command) { c.WriteBulkString(addr) }, nil, nil)
	}()
	return addr
}

func placementKeys() []string {
	keys := []string{"", "{}", "{}{a}", "{{a}}", "}a{", "a{b", "::", "a::b:", strings.Repeat("long", 300)}
	random := rand.New(rand.NewPCG(9, 10))
	for i := range 250 {
		binary := make([]byte, 1+i%50)
		for j := range binary {
			binary[j] = byte(random.Uint32())
		}
		keys = append(keys, fmt.Sprintf("user:%d:name", i), fmt.Sprintf("a{t%d}b", i), fmt.Sprintf("%dключ日本é", i), string(binary))
	}
	if runtime.GOARCH != "amd64" { // Elsewhere twemproxy may hash other bytes differently.
		keys = slices.DeleteFunc(keys, func(key string) bool {
			return strings.ContainsFunc(key, func(r rune) bool { return r > unicode.MaxASCII })
		})
	}
	return keys
}

// The real nutcracker and hashfold read one file, and must send each key to the same server.
func TestPlacementEqualsNutcracker(t *testing.T) {
	program := redistest.Tool(t, "nutcracker")
	dir, err := os.MkdirTemp("", "twem") // short, for sockets' sake
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := startWitness(t, "unix", filepath.Join(dir, "backend"))
	var tcp, equal []string
	for i := range 25 {
		tcp = append(tcp, startWitness(t, "tcp", "127.0.0.1:0"))
		equal = append(equal, tcp[i]+":1")
	}
	layouts := []struct {
		tag     string
		servers []string
	}{
		{"", []string{tcp[2] + ":1", tcp[0] + ":3", tcp[1] + ":2", socket + ":2"}},
		{"{}", []string{tcp[0] + ":7 server10", tcp[1] + ":1 server9", tcp[2] + ":13 Zed", tcp[3] + ":2 é", socket + ":5 abc"}},
		{"::", equal}, // rounding gives each of 25 servers 156 points, not 160
	}

	var file strings.Builder
	var pools []string
	for _, hash := range router.Hashes() {
		for _, distribution := range []string{"ketama", "modula"} {
			for i, layout := range layouts {
				pool := fmt.Sprintf("%s-%s-%d", hash, distribution, i)
				pools = append(pools, pool)
				fmt.Fprintf(&file, "%s:\n  listen: %s 0600\n  redis: true\n  hash: %s\n  distribution: %s\n",
					pool, filepath.Join(dir, pool), hash, distribution)
				if layout.tag != "" {
					fmt.Fprintf(&file, "  hash_tag: %q\n", layout.tag)
				}
				fmt.Fprintf(&file, "  servers:\n   - %s\n", strings.Join(layout.servers, "\n   - "))
			}
		}
	}
	path, stats := write(t, file.String()), redistest.FreeAddr(t)
	process, err := redisserver.StartProcess(exec.Command(program, "-c", path, "-a", "127.0.0.1", "-s", redisserver.Port(stats)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(process.Kill)

	keys := placementKeys()
	var pipeline strings.Builder
	for _, key := range keys {
		pipeline.WriteString(redistest.Encode("GET", key))
	}
	for _, pool := range pools {
		c, _, err := Load(path, pool)
		if err != nil {
			t.Fatal(err)
		}
		r, err := router.New(c.Spec())
		if err != nil {
			t.Fatal(err)
		}
		var conn net.Conn
		if err := process.Await(t.Context(), func() bool {
			conn, err = net.Dial("unix", c.Listen)
			return err == nil
		}); err != nil {
			t.Fatal(err)
		}
		client := redistest.NewConn(t, conn)
		client.Write(pipeline.String())
		for _, key := range keys {
			if got, want := redistest.Bulk(c.Backends[r.Locate([]byte(key))].Addr), client.Read(); got != want {
				t.Errorf("%s: %q goes to %q, and nutcracker sends it to %q", pool, key, got, want)
				break
			}
		}
		client.Close()
	}
	t.Logf("compared %d keys in each of %d pools", len(keys), len(pools))
}
