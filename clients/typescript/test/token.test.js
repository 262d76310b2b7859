import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import test from "node:test";
import { inspect } from "node:util";
import { connect, InvalidToken, Token } from "oxios";

const file = new URL("../../../docs/token-vectors.json", import.meta.url);
const vectors = JSON.parse(readFileSync(file, "utf8"));

function carried(token) {
  const data = Buffer.from(token.reveal().slice("oxios_cap_".length), "base64url");
  return data.subarray(-32).toString("hex");
}

/** As a kernel works it out. */
function expected(token) {
  return [Buffer.from(vectors.root_key, "hex"), token.identifier, ...token.caveats]
    .reduce(
      (key, data) => createHmac("sha256", key).update(data).digest(),
      Buffer.from("macaroons-key-generator"),
    )
    .toString("hex");
}

for (const vector of vectors.valid) {
  test(`valid: ${vector.name}`, () => {
    const token = Token.parse(vector.token);
    assert.equal(token.identifier.toString(), vector.identifier);
    assert.deepEqual(token.caveats.map(String), vector.caveats);
    assert.deepEqual(token.linkIds, vector.link_ids);
    assert.equal(carried(token), vector.signature);
    assert.equal(expected(token), vector.signature);
  });
}

for (const vector of vectors.narrowing) {
  test(`narrowing: ${vector.name}`, () => {
    const narrowed = Token.parse(vector.token).add(Buffer.from(vector.caveat));
    assert.equal(narrowed.reveal(), vector.narrowed);
    assert.equal(narrowed.id, vector.id);
  });
}

for (const vector of vectors.rules) {
  test(`rules: ${vector.name}`, () => {
    const narrow = () => Token.parse(vector.token).narrow({ net: vector.typed });
    if (vector.error) assert.throws(narrow, { name: vector.error });
    else assert.deepEqual(JSON.parse(narrow().caveats.at(-1)).net.names, vector.written);
  });
}

for (const vector of vectors.malformed) {
  test(`malformed: ${vector.name}`, () => {
    assert.throws(() => Token.parse(vector.token), InvalidToken);
  });
}

for (const vector of vectors.forged) {
  test(`forged: ${vector.name}`, () => {
    const token = Token.parse(vector.token);
    assert.notEqual(carried(token), expected(token));
  });
}

test("an empty kind and a budget of zero stay in the caveat", () => {
  const token = Token.parse(vectors.valid[0].token).narrow({ net: [], maxCalls: 0 });
  const { nonce, ...rest } = JSON.parse(token.caveats[1].toString());
  assert.equal(nonce.length, 24);
  assert.deepEqual(rest, { net: {}, budget: { calls: 0 } });
});

test("no way of printing a token, a handle or an error shows the secret", () => {
  const text = vectors.valid[0].token;
  const [token, kernel] = [Token.parse(text), connect({ token: text, address: "/none" })];
  const errors = [{ address: text }, { [text]: 1 }].map((options) => {
    try {
      connect({ token, ...options });
    } catch (error) {
      return error;
    }
  });
  const raw = { depth: 9, showHidden: true, customInspect: false };
  const forms = [String, inspect, JSON.stringify, (value) => inspect(value, raw)];
  for (const value of [token, kernel, ...errors]) {
    for (const form of forms) assert.ok(!form(value).includes(text.slice(-30)));
  }
  assert.equal(`${token}`, `<oxios.Token ${token.id}>`);
  const signature = Buffer.from(carried(token), "hex");
  assert.ok(!Buffer.from(token.identifier.buffer).includes(signature));
});

test("plain TCP is refused off loopback", () => {
  const token = vectors.valid[0].token;
  for (const host of ["example.com", "192.0.2.1", "127.0.0.1.example.com", "127.1", "[::2]"]) {
    assert.throws(() => connect({ token, address: `${host}:1` }), /only on loopback/);
  }
  // Nothing connects before the first call.
  for (const host of ["localhost", "127.0.0.2", "[::1]"]) {
    assert.equal(connect({ token, address: `${host}:1` }).address, `${host}:1`);
  }
});
