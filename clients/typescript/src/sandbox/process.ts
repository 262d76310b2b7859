// A command that runs in the background.

import { Conflict, InvalidRequest, InvalidToken, NotFound, OxiosError } from "../errors.js";
import { type Command, fields, type Settings } from "./command.js";
import type { Session } from "./session.js";
import {
  type Callbacks,
  chunks,
  type Data,
  Decoder,
  type Output,
  type Result,
  Tail,
} from "./streams.js";

const MAX_LINE = 1 << 20;

/** For a `catch`: lets every other error through. */
export function ignoring(...kinds: (typeof OxiosError)[]): (error: unknown) => undefined {
  return (error) => {
    if (!kinds.some((kind) => error instanceof kind)) throw error;
  };
}

/** Iterate over it for its output. With `await using`, it is killed at the block's end. */
export class Process implements AsyncIterable<Output>, AsyncDisposable {
  /** Output that iterating has missed, since the kernel keeps only the last 4 MiB. */
  lostBytes = 0;
  readonly #session: Session;
  readonly #decoder = new Decoder();
  readonly #unread: Output[] = [];
  #offset = 0;
  #line = "";
  #reading?: Promise<void>;
  // From the caller's own callback or iterator.
  #failure?: { error: unknown; thrown: boolean };

  /** Use `Sandbox.start`. */
  constructor(
    session: Session,
    readonly id: string,
  ) {
    this.#session = session;
  }

  /** @internal */
  static async start(session: Session, command: Command, settings: Settings): Promise<Process> {
    const request = { ...fields(session, command, settings), paced: true };
    const { id } = await session.kernel.processes.start(request);
    const started = new Process(session, id);
    if (settings.onStdout || settings.onStderr || settings.onOutput) {
      started.#reading = started.#guarded(started.#tell(settings));
    }
    if (settings.stdin !== undefined) void started.#guarded(started.#feed(settings.stdin));
    return started;
  }

  get #stub() {
    return this.#session.kernel.processes;
  }

  async #guarded(work: Promise<void>): Promise<void> {
    try {
      await work;
    } catch (error) {
      this.#failure ??= { error, thrown: false };
      await this.signal("SIGKILL").catch(() => {});
    }
  }

  async #tell(callbacks: Callbacks): Promise<void> {
    const decoder = new Decoder();
    for await (const reply of this.#stub.attach({ id: this.id }))
      await decoder.tell(callbacks, reply);
  }

  async #feed(stdin: Data): Promise<void> {
    for await (const chunk of chunks(stdin)) {
      // It need not read all of its input.
      if (!(await this.#stub.write({ id: this.id, stdin: chunk }).catch(ignoring(Conflict))))
        return;
    }
    await this.closeStdin();
  }

  #check(): void {
    if (!this.#failure) return;
    this.#failure.thrown = true;
    throw this.#failure.error;
  }

  /** Each piece of output, from where the last loop left off, until the process ends. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Output> {
    while (this.#unread.length) yield this.#unread.shift()!;
    for await (const reply of this.#stub.attach({ id: this.id, offset: this.#offset })) {
      this.#offset = reply.nextOffset;
      this.lostBytes += reply.lostBytes;
      this.#unread.push(...this.#decoder.pieces(reply));
      while (this.#unread.length) yield this.#unread.shift()!;
    }
    this.#check();
  }

  /** Likewise the lines of stdout, without their ends. One over 1 MiB comes in pieces. */
  async *lines(): AsyncGenerator<string> {
    yield* this.#wholeLines();
    for await (const piece of this) {
      if (piece.stream === "stdout") this.#line += piece.text;
      yield* this.#wholeLines();
    }
    const last = this.#line;
    this.#line = "";
    if (last) yield last;
  }

  *#wholeLines(): Generator<string> {
    for (let end; (end = this.#line.indexOf("\n")) >= 0 || this.#line.length > MAX_LINE;) {
      const line = end < 0 ? this.#line : this.#line.slice(0, end);
      this.#line = this.#line.slice(line.length + 1);
      yield line.replace(/\r$/, "");
    }
  }

  /** Sends input. A line needs its newline. */
  async write(data: Data): Promise<void> {
    for await (const stdin of chunks(data)) await this.#stub.write({ id: this.id, stdin });
  }

  async closeStdin(): Promise<void> {
    await this.#stub.write({ id: this.id, close: true }).catch(ignoring(Conflict));
  }

  /** Sends it to the process's group. The numbers are Linux's. */
  async signal(signal: number | keyof typeof SIGNALS = "SIGTERM"): Promise<void> {
    const number = typeof signal === "number" ? signal : SIGNALS[signal];
    if (!number) throw new InvalidRequest(`${signal} is not a signal that is known by name`);
    await this.#stub.signal({ id: this.id, signal: number });
  }

  async resize(rows: number, columns: number): Promise<void> {
    await this.#stub.resize({ id: this.id, terminal: { rows, columns } });
  }

  async running(): Promise<boolean> {
    return (await this.#stub.wait({ id: this.id, timeoutSeconds: 1e-6 })).running;
  }

  /** Its result and output. After `timeout` seconds it throws DeadlineExceeded, and kills nothing. */
  async wait(options: { timeout?: number; check?: boolean } = {}): Promise<Result> {
    const tail = new Tail();
    for await (const reply of this.#stub.attach({ id: this.id }, { deadline: options.timeout })) {
      tail.add(reply);
      if (!reply.result) continue;
      await this.#reading;
      this.#check();
      return options.check ? tail.result(reply.result).check() : tail.result(reply.result);
    }
    throw new OxiosError("the process's stream ended with no result");
  }

  /** Kills its group, and waits until it has ended. */
  async kill(): Promise<void> {
    if (this.#session.closed) return;
    await this.signal("SIGKILL")
      .then(() => this.#stub.wait({ id: this.id }))
      .catch(ignoring(InvalidToken, NotFound));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
    await this.#reading;
    if (!this.#failure?.thrown) this.#check();
  }
}

// Not Node's own table, which is that of the client's system.
const SIGNALS = {
  SIGHUP: 1,
  SIGINT: 2,
  SIGQUIT: 3,
  SIGKILL: 9,
  SIGUSR1: 10,
  SIGUSR2: 12,
  SIGTERM: 15,
  SIGCONT: 18,
  SIGSTOP: 19,
};
