// Handles on a kernel: typed stubs that carry one token.

import { type Connection, openChannel, resolveAddress } from "./channel.js";
import { InvalidRequest, InvalidToken } from "./errors.js";
import { Stubs } from "./gen/stubs.js";
import { noOthers } from "./messages.js";
import { duration } from "./names.js";
import type { Terms } from "./terms.js";
import { PREFIX, Token } from "./token.js";
import { Transport } from "./transport.js";

export interface ConnectOptions extends Connection {
  /** Default: OXIOS_TOKEN. */
  token?: Token | string;
}

/** A handle on a running kernel. It connects at its first call. */
export function connect(options: ConnectOptions = {}): Kernel {
  if (typeof options !== "object") throw new InvalidRequest("connect takes { address, token }");
  const { token = process.env.OXIOS_TOKEN, address, ca, cert, key, ...more } = options;
  const { serverName, keepalive, ...rest } = more;
  noOthers(rest);
  const [resolved, parsed] = [resolveAddress(address), asToken(token)];
  const link = { address: resolved, client: openChannel(resolved, options), closed: false };
  return new Kernel(new Transport(link, parsed), true);
}

/** A kernel as one token sees it. */
export class Kernel extends Stubs {
  readonly #transport: Transport;
  // Only the handle that opened the connection closes it.
  readonly #ownsConnection: boolean;

  /** Use `connect`. */
  constructor(transport: Transport, ownsConnection = false) {
    super(transport);
    this.#transport = transport;
    this.#ownsConnection = ownsConnection;
  }

  get token(): Token {
    return this.#transport.token;
  }

  get address(): string {
    return this.#transport.address;
  }

  /** The same stubs with less authority, and no round trip. See `Token.narrow`. */
  narrow(terms: Terms = {}): Kernel {
    return this.withToken(this.token.narrow(terms));
  }

  /** The same connection, with another token. */
  withToken(token: Token | string): Kernel {
    return new Kernel(this.#transport.under(asToken(token)));
  }

  /** The same token, calling under an alias from an approval or a delegated task. */
  withAlias(alias: string): Kernel {
    if (!/^[a-z0-9-]{1,64}$/.test(alias)) throw new InvalidRequest(`${alias} is not an alias`);
    return new Kernel(this.#transport.under(this.token, alias));
  }

  /**
   * A handle with a new text for `child`, which lasts `ttl` from now and is the same link.
   * `child` was narrowed directly from this token. It is a handle, a token, or a link's id.
   */
  async renew(child: Kernel | Token | string, options: { ttl: number | string }): Promise<Kernel> {
    const token = child instanceof Kernel ? child.token : child;
    const text = token instanceof Token ? token.reveal() : token.trim();
    const target = text.startsWith(PREFIX) ? { token: text } : { id: text };
    const reply = await this.tokens.renew({ ...target, ttlSeconds: duration(options.ttl) });
    return this.withToken(reply.token);
  }

  close(): void {
    if (this.#ownsConnection) this.#transport.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `<oxios.Kernel ${this.address} token ${this.token.id}>`;
  }
}

function asToken(token: Token | string | undefined): Token {
  if (token) return token instanceof Token ? token : Token.parse(token);
  throw new InvalidToken("no token was given", {
    remedy: "set OXIOS_TOKEN to the output of: oxios token mint",
  });
}
