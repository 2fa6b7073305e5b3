package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const errQuotes = ProtocolError("unbalanced quotes in request")

// inline frames a command that is typed as one line.
func (p *Parser) inline(req *Request, in []byte, arena *[][]byte) (int, error) {
	end := bytes.IndexByte(in[p.checked:], '\n')
	if end < 0 {
		if p.checked = len(in); len(in) > maxLine {
			return 0, ProtocolError("too big inline request")
		}
		return 0, nil
	}
	end += p.checked
	p.checked = 0
	line, _, _ := bytes.Cut(bytes.TrimSuffix(in[:end], []byte("\r")), []byte{0})
	first := len(*arena)
	// Unquoting never lengthens a word, so it is done in place.
	for line = bytes.TrimLeft(line, spaces); len(line) > 0; line = bytes.TrimLeft(line, spaces) {
		word, rest, err := cutWord(line)
		if err != nil {
			*arena = (*arena)[:first]
			return 0, err
		}
		*arena, line = append(*arena, word[:len(word):len(word)]), rest
	}
	req.Args, req.Raw = (*arena)[first:len(*arena):len(*arena)], nil
	return end + 1, nil
}

const spaces = " \t\n\v\f\r"

func cutWord(line []byte) (word, rest []byte, err error) {
	at := bytes.IndexAny(line, " \t\n\r\"'")
	if at < 0 {
		return line, nil, nil
	}
	word, quote := line[:at], line[at]
	if quote != '"' && quote != '\'' {
		return word, line[at:], nil
	}
	for rest = line[at+1:]; len(rest) > 0 && rest[0] != quote; {
		c, width := unescape(rest, quote)
		word, rest = append(word, c), rest[width:]
	}
	if len(rest) == 0 || len(rest) > 1 && strings.IndexByte(spaces, rest[1]) < 0 {
		return nil, nil, errQuotes
	}
	return word, rest[1:], nil
}

// unescape reads one character inside quotes.
func unescape(text []byte, quote byte) (c byte, width int) {
	if text[0] != '\\' || len(text) < 2 || quote == '\'' && text[1] != '\'' {
		return text[0], 1
	}
	if len(text) >= 4 && text[1] == 'x' {
		var b [1]byte
		if _, err := hex.Decode(b[:], text[2:4]); err == nil {
			return b[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
