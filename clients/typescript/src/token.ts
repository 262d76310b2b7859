// Reads and narrows tokens with no kernel. docs/clients.md has the format.

import { createHash, createHmac, randomBytes } from "node:crypto";
import { InvalidRequest, InvalidToken, PermissionDenied } from "./errors.js";
import { type DeepPartial, Restriction } from "./gen/oxios/v1/grant.js";
import { build } from "./messages.js";
import { excess, expiry } from "./narrowing.js";
import { restriction, type Terms } from "./terms.js";

export const PREFIX = "oxios_cap_";
const MAX_LENGTH = 32_768;
const MAX_LINKS = 64;
const VERSION = 2;
const [END, LOCATION, IDENTIFIER, SIGNATURE] = [0, 1, 2, 6];
// A renewal puts a new expiry before a caveat, and the link keeps its id.
const RENEWED = /^until ([1-9][0-9]{0,13}) /;
const TOO_LONG = `a token has 1 to ${MAX_LINKS} links and at most ${MAX_LENGTH} characters`;

/** A bearer capability. Printing one shows its id, and only `reveal` gives the secret text. */
export class Token {
  // Private, so that logging a token does not give it away.
  readonly #signature: Buffer;

  private constructor(
    readonly identifier: Buffer,
    readonly caveats: readonly Buffer[],
    signature: Buffer,
  ) {
    this.#signature = signature;
  }

  /** Only a kernel can tell whether the token is genuine. */
  static parse(text: string): Token {
    text = text.trim();
    if (!text.startsWith(PREFIX)) throw malformed(`it does not start with ${PREFIX}`);
    if (text.length > MAX_LENGTH) throw malformed(TOO_LONG);
    const body = text.slice(PREFIX.length).replace(/=+$/, "");
    const data = Buffer.from(body, "base64url");
    // Node passes over what it cannot decode.
    if (data.toString("base64url") !== body) throw malformed("it is not base64url");

    const reader = new Reader(data);
    if (!reader.skip(VERSION)) throw malformed("it is not a version 2 macaroon");
    if (reader.skip(LOCATION)) reader.value();
    const identifier = reader.section();
    const caveats = [];
    while (!reader.skip(END)) caveats.push(reader.section());
    const signature = reader.skip(SIGNATURE) ? reader.value() : undefined;
    if (signature?.length !== 32 || !reader.done)
      throw malformed("it does not end with a signature");
    if (caveats.length < 1 || caveats.length > MAX_LINKS) throw malformed(TOO_LONG);
    // Copies, since the memory behind a view of `data` has the signature in it.
    return new Token(copy(identifier), caveats.map(copy), signature);
  }

  /** A token with less authority, made offline. Asking for more throws PermissionDenied. */
  narrow(terms: Terms = {}): Token {
    const link = restriction(terms);
    const missing = [...excess(this.links, link)].join(", ");
    if (!missing) return this.restrict(link);
    throw new PermissionDenied(`cannot narrow: this token does not hold ${missing}`, { missing });
  }

  /** Adds a link as it is. The new token holds what both this one and the link allow. */
  restrict(link: DeepPartial<Restriction>): Token {
    const whole = build<Restriction>(Restriction, {
      ...link,
      nonce: randomBytes(12).toString("hex"),
    });
    return this.add(Buffer.from(JSON.stringify(Restriction.toJSON(whole))));
  }

  /** Adds a caveat's exact bytes. */
  add(caveat: Buffer): Token {
    const signature = createHmac("sha256", this.#signature).update(caveat).digest();
    const token = new Token(this.identifier, [...this.caveats, copy(caveat)], signature);
    if (token.caveats.length <= MAX_LINKS && token.reveal().length <= MAX_LENGTH) return token;
    throw new InvalidRequest(TOO_LONG);
  }

  /** What each link says, first link first. */
  get links(): Restriction[] {
    return this.caveats.map((caveat) => {
      const until = RENEWED.exec(caveat.toString("latin1"))?.[1];
      try {
        const link = Restriction.fromJSON(JSON.parse(original(caveat).toString()));
        return until ? { ...link, expiresAt: new Date(Number(until)) } : link;
      } catch {
        throw new InvalidToken("the token has a caveat that is not understood");
      }
    });
  }

  /** When this text ends, if it does. */
  get expiresAt(): Date | undefined {
    return expiry(this.links);
  }

  /** The public id of each link, first link first. */
  get linkIds(): string[] {
    const hash = (...parts: Buffer[]) =>
      createHash("sha256").update(Buffer.concat(parts)).digest().subarray(0, 16);
    let id = hash(this.identifier);
    return this.caveats.map((caveat) => (id = hash(id, original(caveat))).toString("hex"));
  }

  get id(): string {
    return this.linkIds[this.caveats.length - 1];
  }

  /** The secret text. */
  reveal(): string {
    const end = Buffer.of(END);
    const sections = [this.identifier, ...this.caveats].flatMap((s) => [field(IDENTIFIER, s), end]);
    const parts = [Buffer.of(VERSION), ...sections, end, field(SIGNATURE, this.#signature)];
    return PREFIX + Buffer.concat(parts).toString("base64url");
  }

  toString(): string {
    return `<oxios.Token ${this.id}>`;
  }

  toJSON(): string {
    return this.toString();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

function original(caveat: Buffer): Buffer {
  return caveat.subarray(RENEWED.exec(caveat.toString("latin1"))?.[0].length ?? 0);
}

/** In memory of its own, where Node would use a pool. */
function copy(data: Buffer): Buffer {
  return Buffer.from(Uint8Array.from(data).buffer);
}

function malformed(cause: string): Error {
  return new InvalidToken(`the token is malformed: ${cause}`);
}

function field(tag: number, value: Buffer): Buffer {
  const head = [tag];
  let size = value.length;
  for (; size >= 0x80; size >>= 7) head.push((size & 0x7f) | 0x80);
  return Buffer.concat([Buffer.of(...head, size), value]);
}

class Reader {
  constructor(private rest: Buffer) {}

  get done(): boolean {
    return this.rest.length === 0;
  }

  skip(tag: number): boolean {
    const found = this.rest[0] === tag;
    if (found) this.take(1);
    return found;
  }

  value(): Buffer {
    let size = 0;
    for (const shift of [0, 7, 14]) {
      const byte = this.take(1)[0];
      size |= (byte & 0x7f) << shift;
      if (byte < 0x80) return this.take(size);
    }
    throw malformed("a field is too long");
  }

  section(): Buffer {
    const value = this.skip(IDENTIFIER) && this.value();
    if (value && this.skip(END)) return value;
    throw malformed("it is cut short, or has a third-party caveat or an unknown field");
  }

  private take(count: number): Buffer {
    if (count > this.rest.length) throw malformed("it is cut short");
    const taken = this.rest.subarray(0, count);
    this.rest = this.rest.subarray(count);
    return taken;
  }
}
