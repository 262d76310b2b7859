// The four shapes of a call, under one token.

import { once } from "node:events";
import { type Client, Metadata, type StatusObject, status } from "@grpc/grpc-js";
import type { DeepPartial } from "./gen/oxios/v1/exec.js";
import { type Codec, encode } from "./messages.js";
import { errorOf } from "./status.js";
import type { Token } from "./token.js";

export interface CallOptions {
  /** In seconds. When it passes, the call's command is killed. */
  deadline?: number;
  /** Aborting cancels the call, which then fails with the signal's reason. */
  signal?: AbortSignal;
}

/** Leaving a loop over it cancels the call. After `cancel`, the loop just ends. */
export interface Replies<R> extends AsyncIterable<R>, Disposable {
  cancel(): void;
}

export type Many<Q> = Iterable<DeepPartial<Q>> | AsyncIterable<DeepPartial<Q>>;
export type Unary<Q, R> = (request?: DeepPartial<Q>, options?: CallOptions) => Promise<R>;
export type Download<Q, R> = (request?: DeepPartial<Q>, options?: CallOptions) => Replies<R>;
export type Upload<Q, R> = (requests: Many<Q>, options?: CallOptions) => Promise<R>;
export type Duplex<Q, R> = (requests: Many<Q>, options?: CallOptions) => Replies<R>;

/** What the handles of one connection share. */
export interface Link {
  readonly address: string;
  closed: boolean;
  /** @internal */
  readonly client: Client;
}

export class Transport {
  readonly #link: Link;

  constructor(
    link: Link,
    readonly token: Token,
    readonly alias = "",
  ) {
    this.#link = link;
  }

  get address(): string {
    return this.#link.address;
  }

  under(token: Token, alias = ""): Transport {
    return new Transport(this.#link, token, alias);
  }

  close(): void {
    this.#link.closed = true;
    this.#link.client.close();
  }

  unary<Q, R>(path: string, request: Codec<Q>, response: Codec<R>): Unary<Q, R> {
    const call = this.upload(path, request, response);
    return (fields, options) => call([fields ?? ({} as DeepPartial<Q>)], options);
  }

  download<Q, R>(path: string, request: Codec<Q>, response: Codec<R>): Download<Q, R> {
    const call = this.duplex(path, request, response);
    return (fields, options) => call([fields ?? ({} as DeepPartial<Q>)], options);
  }

  upload<Q, R>(path: string, request: Codec<Q>, response: Codec<R>): Upload<Q, R> {
    const call = this.duplex(path, request, response);
    return async (requests, options) => {
      let only!: R;
      for await (const reply of call(requests, options)) only = reply;
      return only;
    };
  }

  /** On the wire, the other three are this with one message. */
  duplex<Q, R>(path: string, request: Codec<Q>, response: Codec<R>): Duplex<Q, R> {
    return (requests, options = {}) => {
      const encoded = async function* () {
        for await (const fields of requests) yield encode(request, fields);
      };
      return this.#start(path, encoded(), (data) => response.decode(data), options);
    };
  }

  #start<R>(
    path: string,
    requests: AsyncIterable<Buffer>,
    decode: (data: Buffer) => R,
    { deadline, signal }: CallOptions,
  ): Replies<R> {
    const { address, client, closed } = this.#link;
    if (closed) throw new Error(`the connection to ${address} has been closed`);
    signal?.throwIfAborted();
    const metadata = new Metadata();
    metadata.set("authorization", `Bearer ${this.token.reveal()}`);
    if (this.alias) metadata.set("oxios-alias", this.alias);
    const end = deadline === undefined ? Infinity : Date.now() + deadline * 1000;
    const call = client.makeBidiStreamRequest(path, (data: Buffer) => data, decode, metadata, {
      deadline: end,
    });

    // Why this side ended the call: an error of the caller's own, or nothing for a plain cancel.
    let stopped: { errors: unknown[] } | undefined;
    const stop = (...errors: unknown[]) => {
      stopped ??= { errors };
      call.cancel();
    };
    const abort = () => stop(signal?.reason);
    const over = new AbortController();
    signal?.addEventListener("abort", abort, { signal: over.signal });
    const ended = new Promise<StatusObject>((resolve) => call.on("status", resolve));
    void ended.then(() => over.abort());
    call.on("error", () => {});

    void (async () => {
      for await (const data of requests) {
        if (over.signal.aborted) return;
        if (!call.write(data)) await once(call, "drain", over).catch(() => {});
      }
      call.end();
    })().catch((error) => over.signal.aborted || stop(error));

    async function* replies(): AsyncGenerator<R> {
      try {
        for await (const reply of quietly<R>(call)) {
          if (stopped) break;
          yield reply;
        }
        if (stopped?.errors.length) throw stopped.errors[0];
        if (stopped) return;
        const last = await ended;
        if (last.code !== status.OK) throw errorOf(last, address);
      } finally {
        stop();
      }
    }
    const iterator = replies();
    const cancel = () => stop();
    return { [Symbol.asyncIterator]: () => iterator, [Symbol.dispose]: cancel, cancel };
  }
}

/** The call's status says the same, and more. */
async function* quietly<R>(stream: AsyncIterable<R>): AsyncGenerator<R> {
  try {
    yield* stream;
  } catch {}
}
