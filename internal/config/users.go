package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Secret is a password, given in at most one of three ways.
type Secret struct {
	Password     string `yaml:"password" nonempty:"true"`
	PasswordFile string `yaml:"password_file" nonempty:"true"`
	PasswordEnv  string `yaml:"password_env" nonempty:"true"`
}

// Resolve returns the password, or "" if none is set. A file or variable that
// is missing or empty is an error, so that it cannot leave a proxy open. Errors
// do not name either, in case the password itself was put there by mistake.
func (s Secret) Resolve() (string, error) {
	switch s {
	case Secret{Password: s.Password}:
		return s.Password, nil
	case Secret{PasswordFile: s.PasswordFile}:
		data, err := os.ReadFile(s.PasswordFile)
		if err != nil {
			return "", fmt.Errorf("password_file cannot be read: %w", errors.Unwrap(err))
		}
		if password := strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n"); password != "" {
			return password, nil
		}
		return "", errors.New("password_file names an empty file")
	case Secret{PasswordEnv: s.PasswordEnv}:
		if password := os.Getenv(s.PasswordEnv); password != "" {
			return password, nil
		}
		return "", errors.New("password_env names a variable that is empty or not set")
	default:
		return "", errors.New("give only one of password, password_file and password_env")
	}
}

// User is a client's login, as it is configured.
type User struct {
	Name string `yaml:"name"`
	Secret
	Role Role `yaml:"role"`
}

// Account is a client's login, with its password read.
type Account struct {
	Name     string
	Password string
	Role     Role
}

// Accounts returns every login, including the one that a top-level password
// stands for. It reads password files and variables afresh. If there are no
// accounts, clients need no password.
func (c Config) Accounts() ([]Account, error) {
	users := c.Users
	if c.Secret != (Secret{}) {
		users = append([]User{{Name: "default", Secret: c.Secret, Role: Operator}}, users...)
	}
	var accounts []Account
	for _, user := range users {
		if user.Name == "" {
			return nil, errors.New("users: every user needs a name")
		}
		if slices.ContainsFunc(accounts, func(a Account) bool { return a.Name == user.Name }) {
			return nil, fmt.Errorf("user %q is defined twice (a top-level password defines the user \"default\")", user.Name)
		}
		account, err := user.account()
		if err != nil {
			return nil, fmt.Errorf("user %q: %w", user.Name, err)
		}
		accounts = append(accounts, account)
	}
	return accounts, nil
}

func (u User) account() (Account, error) {
	account := Account{Name: u.Name}
	err := account.Role.UnmarshalText([]byte(u.Role))
	if err != nil {
		return Account{}, fmt.Errorf("role: %w", err)
	}
	if account.Password, err = u.Resolve(); err != nil {
		return Account{}, err
	}
	if account.Password == "" {
		return Account{}, errors.New("give a password, password_file or password_env")
	}
	return account, nil
}
