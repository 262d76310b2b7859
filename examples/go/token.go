package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"gopkg.in/macaroon.v2"

	oxiosv1 "oxios/v1"
)

const (
	prefix    = "oxios_cap_"
	maxLength = 32768
	maxLinks  = 64
)

// Token is read and narrowed with no kernel. docs/clients.md has the format.
type Token struct {
	text     string
	macaroon *macaroon.Macaroon
}

// ParseToken checks a token's form. Only a kernel can tell whether it is genuine.
func ParseToken(text string) (Token, error) {
	text = strings.TrimSpace(text)
	m, err := decode(text)
	if err != nil {
		return Token{}, fmt.Errorf("the token is malformed: %w", err)
	}
	return Token{text, m}, nil
}

func decode(text string) (*macaroon.Macaroon, error) {
	if !strings.HasPrefix(text, prefix) || len(text) > maxLength {
		return nil, fmt.Errorf("it must start with %s and have at most %d characters", prefix, maxLength)
	}
	body := strings.TrimRight(text[len(prefix):], "=")
	data, err := base64.RawURLEncoding.DecodeString(body)
	// The decoder passes over line breaks and spare bits.
	if err != nil || base64.RawURLEncoding.EncodeToString(data) != body {
		return nil, errors.New("it is not base64url")
	}
	// As a slice, since reading one macaroon ignores whatever follows it.
	var all macaroon.Slice
	if all.UnmarshalBinary(data) != nil || len(all) != 1 || all[0].Version() != macaroon.V2 {
		return nil, errors.New("it is not one version 2 macaroon")
	}
	caveats := all[0].Caveats()
	if len(caveats) < 1 || len(caveats) > maxLinks {
		return nil, fmt.Errorf("it must have 1 to %d links", maxLinks)
	}
	for _, caveat := range caveats {
		if caveat.VerificationId != nil || caveat.Location != "" {
			return nil, errors.New("it has a third-party caveat")
		}
	}
	return all[0], nil
}

// Narrow gives a token that holds what both this one and the link allow.
func (t Token) Narrow(link *oxiosv1.Restriction) (Token, error) {
	nonce := make([]byte, 12)
	if _, err := rand.Read(nonce); err != nil {
		return Token{}, err
	}
	link = proto.Clone(link).(*oxiosv1.Restriction)
	link.Nonce = hex.EncodeToString(nonce)
	caveat, err := protojson.Marshal(link)
	if err != nil {
		return Token{}, err
	}
	return t.add(caveat)
}

func (t Token) add(caveat []byte) (Token, error) {
	m := t.macaroon.Clone()
	m.SetLocation("")
	if err := m.AddFirstPartyCaveat(caveat); err != nil {
		return Token{}, err
	}
	data, err := m.MarshalBinary()
	if err != nil {
		return Token{}, err
	}
	return ParseToken(prefix + base64.RawURLEncoding.EncodeToString(data))
}

// A renewal puts a new expiry before a caveat, and the link keeps its id.
var renewal = regexp.MustCompile(`^until [1-9][0-9]{0,13} `)

// LinkIDs gives the public id of each link, first link first.
func (t Token) LinkIDs() []string {
	var ids []string
	sum := sha256.Sum256(t.macaroon.Id())
	for _, caveat := range t.macaroon.Caveats() {
		sum = sha256.Sum256(append(sum[:16:16], renewal.ReplaceAll(caveat.Id, nil)...))
		ids = append(ids, hex.EncodeToString(sum[:16]))
	}
	return ids
}

// String gives the token's id, so that printing a token does not give it away.
func (t Token) String() string {
	ids := t.LinkIDs()
	return ids[len(ids)-1]
}

// Reveal gives the secret text.
func (t Token) Reveal() string {
	return t.text
}
