// A command's input as chunks, and its output as text.

import { StringDecoder } from "node:string_decoder";
import { Outcome, type RunResponse } from "../gen/oxios/v1/exec.js";

export const MAX_OUTPUT = 16 << 20;
const CHUNK = 1 << 20;
const STREAMS = ["stdout", "stderr"] as const;

type Piece = string | Uint8Array;
/** A readable stream is an async iterable. */
export type Data = Piece | Iterable<Piece> | AsyncIterable<Piece>;

export interface Output {
  stream: "stdout" | "stderr";
  /** A character that is split between two pieces comes with the second. */
  text: string;
  data: Buffer;
}

/** Each is awaited. An error in one kills the command, and surfaces as itself. */
export interface Callbacks {
  onStdout?(text: string): unknown;
  onStderr?(text: string): unknown;
  /** For both streams, with the exact bytes. */
  onOutput?(piece: Output): unknown;
}

interface Reply {
  stdout?: Buffer;
  stderr?: Buffer;
  lostBytes?: number;
  result?: RunResponse;
}

export async function* chunks(data: Data): AsyncGenerator<Buffer> {
  for await (const piece of typeof data === "string" || data instanceof Uint8Array
    ? [data]
    : data) {
    if (typeof piece !== "string" && !(piece instanceof Uint8Array)) {
      throw new TypeError(`data must be text or bytes, not ${typeof piece}`);
    }
    const whole = Buffer.from(piece);
    for (let at = 0; at < whole.length; at += CHUNK) yield whole.subarray(at, at + CHUNK);
  }
}

export class Decoder {
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };

  *pieces(reply: Reply): Generator<Output> {
    for (const stream of STREAMS) {
      const [data, decoder] = [reply[stream] ?? Buffer.alloc(0), this.#decoders[stream]];
      const text = reply.result ? decoder.end(data) : decoder.write(data);
      if (text || data.length) yield { stream, text, data };
    }
  }

  async tell(callbacks: Callbacks, reply: Reply): Promise<void> {
    for (const piece of this.pieces(reply)) {
      await callbacks.onOutput?.(piece);
      if (piece.text)
        await callbacks[piece.stream === "stdout" ? "onStdout" : "onStderr"]?.(piece.text);
    }
  }
}

/** The last `limit` bytes of each stream. */
export class Tail {
  readonly #kept = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  readonly #sizes = { stdout: 0, stderr: 0 };
  #lost = 0;

  constructor(readonly limit = MAX_OUTPUT) {
    if (!(limit >= 0)) throw new RangeError("maxOutput cannot be negative");
  }

  add(reply: Reply): void {
    this.#lost += reply.lostBytes ?? 0;
    for (const stream of STREAMS) {
      const [kept, data] = [this.#kept[stream], reply[stream]];
      if (!data?.length) continue;
      kept.push(data);
      this.#sizes[stream] += data.length;
      while (this.#sizes[stream] > this.limit) {
        const over = Math.min(kept[0].length, this.#sizes[stream] - this.limit);
        if (!(kept[0] = kept[0].subarray(over)).length) kept.shift();
        this.#sizes[stream] -= over;
        this.#lost += over;
      }
    }
  }

  result(details: RunResponse): Result {
    const { stdout, stderr } = this.#kept;
    return new Result(details, Buffer.concat(stdout), Buffer.concat(stderr), this.#lost);
  }
}

/** How a command ended. As a string, it says so in words. */
export class Result {
  readonly stdout: string;
  readonly stderr: string;
  readonly exitCode: number;
  readonly ok: boolean;
  /** Such as "exited", "signalled", "timed out", "out of memory" or "revoked". */
  readonly outcome: string;

  constructor(
    /** With the usage, the isolation, and the denials, hints and warnings. */
    readonly details: RunResponse,
    readonly stdoutBytes: Buffer,
    readonly stderrBytes: Buffer,
    /** How much earlier output was dropped to keep the end. */
    readonly lostBytes: number,
  ) {
    [this.stdout, this.stderr] = [stdoutBytes.toString(), stderrBytes.toString()];
    [this.exitCode, this.ok] = [details.exitCode, details.exitCode === 0];
    const name = Outcome[details.outcome] ?? "ended";
    this.outcome = name.replace("OUTCOME_", "").replaceAll("_", " ").toLowerCase();
  }

  /** Throws CommandFailed unless the exit code is 0. */
  check(): this {
    if (!this.ok) throw new CommandFailed(this);
    return this;
  }

  toString(): string {
    const { message } = this.details;
    if (this.outcome === "exited") return `exited with code ${this.exitCode}`;
    if (message.startsWith(this.outcome)) return message;
    return message ? `${this.outcome}: ${message}` : this.outcome;
  }
}

/** A command that was checked did not exit with 0. */
export class CommandFailed extends Error {
  override readonly name = "CommandFailed";

  constructor(readonly result: Result) {
    const notes = [...result.details.denials, ...result.details.hints].map((each) => each.message);
    const lines = [`the command failed: ${result}`, result.stderr.slice(-2000).trim(), ...notes];
    super(lines.filter(Boolean).join("\n"));
  }
}
