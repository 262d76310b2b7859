// A sandbox's port on this machine's loopback, with one call of ports.connect for each connection.

import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { Conflict } from "../errors.js";
import type { Kernel } from "../kernel.js";

// Once the sandbox has ended, for a slow reader to take what its server had sent.
const DELIVERY_MS = 2000;
// Connections that the kernel has yet to answer. Each is a call, so a crowd must wait its turn here,
// or it would take all of the token's calls.
const MOST_OPENING = 32;

/** Listens on `port` until it is closed or its sandbox ends. It keeps Node running. */
export class Forward implements Disposable {
  readonly #servers: Server[] = [];
  readonly #clients = new Set<Socket>();
  readonly #closed = new AbortController();
  readonly #opening = new Set<Socket>();
  readonly #waiting: Socket[] = [];
  #port = 0;
  #ended!: Promise<void>;

  private constructor(
    private readonly kernel: Kernel,
    private readonly target: { id: string; port: number },
  ) {}

  /** @internal */
  static async open(kernel: Kernel, id: string, port: number, localPort: number): Promise<Forward> {
    const forward = new Forward(kernel, { id, port });
    const { signal } = forward.#closed;
    try {
      const news = kernel.ports.watch({ id }, { signal })[Symbol.asyncIterator]();
      await news.next();
      await forward.#listen(localPort);
      forward.#ended = forward.#watch(news);
      forward.#ended.catch(() => {});
    } catch (error) {
      forward.close();
      throw error;
    }
    return forward;
  }

  get port(): number {
    return this.#port;
  }

  /** Until it ends. Rejects if that was because of the token or the kernel. */
  wait(): Promise<void> {
    return this.#ended;
  }

  /** Stops listening, and resets the connections that are still open. */
  close(): void {
    this.#closed.abort();
    for (const server of this.#servers) server.close();
    for (const client of this.#clients) reset(client);
  }

  [Symbol.dispose](): void {
    this.close();
  }

  /** On both addresses, so that `localhost` cannot lead to another program. */
  async #listen(port: number): Promise<void> {
    for (const host of ["127.0.0.1", "::1"]) {
      const server = createServer({ allowHalfOpen: true, noDelay: true });
      server.on("connection", (client) => this.#accept(client));
      try {
        await once(server.listen(port, host), "listening");
      } catch (error) {
        const { code } = error as NodeJS.ErrnoException;
        if (code === "EADDRINUSE") throw new Conflict(`port ${port} is already in use on the host`);
        if (host === "::1") return;
        throw error;
      }
      this.#servers.push(server);
      this.#port = port = (server.address() as AddressInfo).port;
    }
  }

  async #watch(news: AsyncIterator<unknown>): Promise<void> {
    try {
      await news.next();
      for (const server of this.#servers) server.close();
      setTimeout(() => this.close(), DELIVERY_MS).unref();
    } catch (error) {
      if (this.#closed.signal.aborted) return;
      this.close();
      throw error;
    }
  }

  #accept(client: Socket): void {
    this.#clients.add(client);
    client.on("error", () => {});
    client.on("close", () => this.#clients.delete(client));
    this.#waiting.push(client);
    this.#openNext();
  }

  #openNext(): void {
    while (this.#opening.size < MOST_OPENING && this.#waiting.length) {
      const client = this.#waiting.shift()!;
      if (!client.destroyed) void this.#relay(client);
    }
  }

  async #relay(client: Socket): Promise<void> {
    const [open, broken] = [this.target, new AbortController()];
    const { signal } = broken;
    const answered = () => this.#opening.delete(client) && this.#openNext();
    this.#opening.add(client);
    client.on("close", () => {
      if (!(client.readableEnded && client.writableFinished)) broken.abort();
    });
    async function* requests() {
      yield { open };
      for await (const data of client.iterator({ destroyOnReturn: false })) yield { data };
    }
    try {
      for await (const reply of this.kernel.ports.connect(requests(), { signal })) {
        answered();
        if (reply.end) client.end();
        else if (!client.write(reply.data)) await once(client, "drain", { signal });
      }
      client.destroySoon();
    } catch {
      reset(client);
    } finally {
      answered();
    }
  }
}

/** A stream that was cut must not pass for whole. Node cannot reset one that it is ending. */
function reset(client: Socket): void {
  if (client.destroyed || client.writableEnded) client.destroy();
  else client.resetAndDestroy();
}
