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
		case err != nil:
			return nil, syntaxError(err, data)
		case isNull(doc.Content[0]):
		case len(root.Content) > 0:
			return nil, fmt.Errorf(`line %d: a second document starts here: remove the "---"`, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

// syntaxError rewords those of the parser's errors that do not name their cause.
func syntaxError(err error, data []byte) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.Contains(message, "anchor '") {
		// The parser's message quotes the text, which may be a password.
		return errors.New(`a value starts with "*" but names no anchor: put it in quotes`)
	}
	if strings.Contains(message, "UTF-8") {
		return errors.New("this is not UTF-8 text: save it as UTF-8")
	}
	for i, line := range strings.Split(string(data), "\n") {
		text, _, _ := strings.Cut(strings.TrimLeft(line, " "), "#")
		switch {
		case strings.HasPrefix(text, "\t") && strings.TrimSpace(text) != "":
			return fmt.Errorf("line %d: indent with spaces, since YAML does not allow tabs", i+1)
		case strings.HasPrefix(text, "```"):
			return fmt.Errorf("line %d: remove this Markdown fence", i+1)
		case strings.HasPrefix(text, "\u00a0"), strings.Contains(text, ":\u00a0"):
			return fmt.Errorf("line %d: replace its no-break spaces with plain ones", i+1)
		}
	}
	return errors.New(message)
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
