package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Load returns the defaults, overlaid with a hashfold or twemproxy file. In the
// latter, pool picks a pool, and may be empty if there is only one. The notes
// name settings that hashfold does not honour.
//
// Load does not validate the whole, since flags may yet complete it.
func Load(path, pool string) (c Config, notes []string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Config{}, nil, err
	}
	if c, notes, err = parse(data, pool); err != nil {
		return Config{}, nil, fmt.Errorf("%s: %w", path, err)
	}
	c.anchorFiles(filepath.Dir(path))
	return c, notes, nil
}

func parse(data []byte, pool string) (Config, []string, error) {
	root, err := document(data)
	if err != nil {
		return Config{}, nil, err
	}
	if isTwemproxy(root) {
		return fromTwemproxy(root, pool)
	}
	if pool != "" {
		return Config{}, nil, errors.New("--pool applies only to a twemproxy file, and this is not one")
	}
	c := Default()
	err = decode(root, &c, "")
	return c, nil, err
}

// document returns the file's one document, which is an empty map if there is none.
func document(data []byte) (*yaml.Node, error) {
	root := &yaml.Node{Kind: yaml.MappingNode}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil && strings.Contains(err.Error(), "anchor '"):
			// The parser's message quotes the text, which may be a password.
			return nil, errors.New(`a value starts with "*" but names no anchor: put it in quotes`)
		case err != nil:
			return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		case isNull(doc.Content[0]):
		case len(root.Content) > 0:
			return nil, fmt.Errorf(`line %d: a second document starts here: remove the "---"`, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

// anchorFiles makes the paths of passwords and certificates start from dir.
func (c *Config) anchorFiles(dir string) {
	paths := []*string{
		&c.PasswordFile, &c.TLS.Cert, &c.TLS.Key, &c.TLS.ClientCA,
		&c.Backend.PasswordFile, &c.Backend.TLS.CA, &c.Backend.TLS.Cert, &c.Backend.TLS.Key,
	}
	for i := range c.Users {
		paths = append(paths, &c.Users[i].PasswordFile)
	}
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
}
