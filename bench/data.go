package main

import (
	"fmt"
	"strings"
)

const (
	rule = "user:<id>:<field>"
	// randomKey is nameKey of a random number, as redis-benchmark writes it.
	randomKey = "user:__rand_int__:name"
	keyspace  = 20_000
	valueSize = 16
)

var fields = [...]string{"name", "mail", "city", "plan", "seen"}

func nameKey(user int) string { return fmt.Sprintf("user:%012d:name", user) }

// userKey numbers the keys of users who have all the fields.
func userKey(i int) string { return fmt.Sprintf("user:%012d:%s", i/len(fields), fields[i%len(fields)]) }

func valueOf(size int) string { return strings.Repeat("x", size) }

// pipe sends n commands through t.
func (t *target) pipe(n int, command func(i int) []string) error {
	c, err := t.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	for i := range n {
		c.queue(command(i)...)
		if len(c.out) < 32<<10 && i < n-1 {
			continue
		}
		if _, err := c.exchange(); err != nil {
			return fmt.Errorf("writing the data: %w", err)
		}
	}
	return nil
}

// fill sets n keys, and makes sure that a load which reads them will find them.
func (t *target) fill(n, size int, key func(int) string) error {
	value := valueOf(size)
	if err := t.pipe(n, func(i int) []string { return []string{"SET", key(i), value} }); err != nil {
		return err
	}
	c, err := t.dial()
	if err != nil {
		return err
	}
	defer c.Close()
	for i := 0; i < n; i += n/10 + 1 {
		if err := c.expect(value, "GET", key(i)); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) expect(want string, args ...string) error {
	got, err := c.do(args...)
	if err == nil && got.text != want {
		return fmt.Errorf("%q gave %.40q, not %.40q", args, got.text, want)
	}
	return err
}

// stored counts the keys that match on the server at addr.
func stored(addr, match string) (n int, err error) {
	c, err := (&target{addr: addr}).dial()
	if err != nil {
		return 0, err
	}
	defer c.Close()
	err = c.scan(match, func(keys []reply) error {
		n += len(keys)
		return nil
	})
	return n, err
}

// expectFolded looks behind the proxy, so that no figure for folding comes from
// keys that were not folded.
func (t *target) expectFolded(keepsStrings bool) error {
	var hashes, legacyKeys int
	for _, s := range t.shards {
		for match, total := range map[string]*int{"user:????????????": &hashes, "user:*:name": &legacyKeys} {
			n, err := stored(s.Addr, match)
			if err != nil {
				return err
			}
			*total += n
		}
	}
	if hashes == 0 || keepsStrings && legacyKeys != hashes || !keepsStrings && legacyKeys != 0 {
		return fmt.Errorf("the keys are not folded as asked: the shards hold %d hashes, and %d names as strings", hashes, legacyKeys)
	}
	return nil
}
