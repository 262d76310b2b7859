package main

import (
	"encoding/hex"
	"encoding/json"
	"os"
	"reflect"
	"testing"
)

type vector struct {
	Name, Token, Identifier, Signature, Caveat, Narrowed, ID string

	Caveats []string
	LinkIDs []string `json:"link_ids"`
}

func parse(t *testing.T, text string) Token {
	t.Helper()
	token, err := ParseToken(text)
	same(t, err, nil)
	return token
}

func same(t *testing.T, got, want interface{}) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestVectors(t *testing.T) {
	var vectors struct {
		RootKey string `json:"root_key"`

		Valid, Narrowing, Malformed, Forged []vector
	}
	data, err := os.ReadFile("../../docs/token-vectors.json")
	same(t, err, nil)
	same(t, json.Unmarshal(data, &vectors), nil)
	key, err := hex.DecodeString(vectors.RootKey)
	same(t, err, nil)

	each := func(kind string, list []vector, check func(*testing.T, vector)) {
		for _, v := range list {
			t.Run(kind+": "+v.Name, func(t *testing.T) { check(t, v) })
		}
	}
	each("valid", vectors.Valid, func(t *testing.T, v vector) {
		token := parse(t, v.Token)
		caveats, err := token.macaroon.VerifySignature(key, nil)
		same(t, err, nil)
		same(t, caveats, v.Caveats)
		same(t, string(token.macaroon.Id()), v.Identifier)
		same(t, hex.EncodeToString(token.macaroon.Signature()), v.Signature)
		same(t, token.LinkIDs(), v.LinkIDs)
	})
	each("narrowing", vectors.Narrowing, func(t *testing.T, v vector) {
		narrowed, err := parse(t, v.Token).add([]byte(v.Caveat))
		same(t, err, nil)
		same(t, narrowed.Reveal(), v.Narrowed)
		same(t, narrowed.String(), v.ID)
	})
	each("malformed", vectors.Malformed, func(t *testing.T, v vector) {
		if _, err := ParseToken(v.Token); err == nil {
			t.Fatal("it parsed")
		}
	})
	each("forged", vectors.Forged, func(t *testing.T, v vector) {
		if _, err := parse(t, v.Token).macaroon.VerifySignature(key, nil); err == nil {
			t.Fatal("it verified")
		}
	})
}
