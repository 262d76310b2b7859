// A sandbox's port on this machine's loopback, with one call of ports.connect for each connection.

import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { Conflict } from "../errors.js";
import type { Kernel } from "../kernel.js";

// Once the sandbox has ended, for a slow reader to take what its server had sent.
const DELIVERY_MS = 2000;

/** Listens on `port` until it is closed or its sandbox ends. It keeps Node running. */
export class Forward implements Disposable {
  readonly #servers: Server[] = [];
  readonly #clients = new Set<Socket>();
  readonly #closed = new AbortController();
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
      server.on("connection", (client) => void this.#relay(client));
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

  async #relay(client: Socket): Promise<void> {
    const [open, broken] = [this.target, new AbortController()];
    const { signal } = broken;
    this.#clients.add(client);
    client.on("error", () => {});
    client.on("close", () => {
      this.#clients.delete(client);
      if (!(client.readableEnded && client.writableFinished)) broken.abort();
    });
    async function* requests() {
      yield { open };
      for await (const data of client.iterator({ destroyOnReturn: false })) yield { data };
    }
    try {
      for await (const reply of this.kernel.ports.connect(requests(), { signal })) {
        if (reply.end) client.end();
        else if (!client.write(reply.data)) await once(client, "drain", { signal });
      }
      client.destroySoon();
    } catch {
      reset(client);
    }
  }
}

/** A stream that was cut must not pass for whole. Node cannot reset one that it is ending. */
function reset(client: Socket): void {
  if (client.destroyed || client.writableEnded) client.destroy();
  else client.resetAndDestroy();
}
