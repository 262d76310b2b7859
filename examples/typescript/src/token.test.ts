import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import test from "node:test";
import { inspect } from "node:util";
import { Token } from "./token.js";

const file = new URL("../../../docs/token-vectors.json", import.meta.url);
const vectors = JSON.parse(readFileSync(file, "utf8"));

function carried(token: Token): string {
  const data = Buffer.from(token.reveal().slice("oxios_cap_".length), "base64url");
  return data.subarray(-32).toString("hex");
}

/** As a kernel works it out. */
function expected(token: Token): string {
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

for (const vector of vectors.malformed) {
  test(`malformed: ${vector.name}`, () => {
    assert.throws(() => Token.parse(vector.token), /malformed/);
  });
}

for (const vector of vectors.forged) {
  test(`forged: ${vector.name}`, () => {
    const token = Token.parse(vector.token);
    assert.notEqual(carried(token), expected(token));
  });
}

test("an empty kind and a budget of zero stay in the caveat", () => {
  const token = Token.parse(vectors.valid[0].token).narrow({ net: {}, budget: { calls: 0 } });
  const { nonce, ...rest } = JSON.parse(token.caveats[1].toString());
  assert.equal(nonce.length, 24);
  assert.deepEqual(rest, { net: {}, budget: { calls: 0 } });
});

test("logging a token does not show its signature", () => {
  const token = Token.parse(vectors.valid[0].token);
  assert.doesNotMatch(inspect(token) + JSON.stringify(token), /signature|oxios_cap_/);
});
