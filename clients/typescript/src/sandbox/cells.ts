// Code in a sandbox's interpreter.

import { OxiosError } from "../errors.js";
import type { CellError, RunCodeResponse } from "../gen/oxios/v1/code.js";
import { noOthers } from "../messages.js";
import { seconds } from "./command.js";
import type { Session } from "./session.js";

/** One value in each of its forms, by MIME type. */
export type Display = Record<string, Buffer>;

export interface CellSettings {
  /** Interrupt the cell after this many seconds, and keep its variables. */
  timeout?: number;
  context?: string;
  language?: "python" | "bash";
  env?: Record<string, string>;
  /** Aborting interrupts the cell. */
  signal?: AbortSignal;
  onStdout?(text: string): unknown;
  onStderr?(text: string): unknown;
  onDisplay?(display: Display): unknown;
}

/** What a cell gave. As a string, it is its error, or else its value. */
export class Cell {
  /** The last expression's, as text. */
  readonly value: string;
  readonly error?: CellError;
  readonly ok: boolean;

  constructor(
    /** With timedOut, stateLost, the usage, and the denials, hints and warnings. */
    readonly details: RunCodeResponse,
    readonly stdout: string,
    readonly stderr: string,
    /** Figures, tables and the last value. */
    readonly displays: Display[],
  ) {
    [this.value, this.error, this.ok] = [details.value, details.error, !details.error];
  }

  toString(): string {
    return this.error ? `${this.error.name}: ${this.error.message}` : this.value;
  }
}

export async function runCell(session: Session, code: string, settings: CellSettings) {
  const { timeout, context, language, env, signal, ...callbacks } = settings;
  const { onStdout, onStderr, onDisplay, ...rest } = callbacks;
  noOthers(rest);
  const timeoutSeconds = seconds(session, timeout);
  const cell = { code, sandboxId: session.id, timeoutSeconds, context, language, env };
  let [stdout, stderr] = ["", ""];
  const displays: Display[] = [];
  for await (const reply of session.kernel.code.stream({ cell }, { signal })) {
    if (reply.result) return new Cell(reply.result, stdout, stderr, displays);
    stdout += reply.stdout ?? "";
    stderr += reply.stderr ?? "";
    if (reply.stdout) await onStdout?.(reply.stdout);
    if (reply.stderr) await onStderr?.(reply.stderr);
    if (reply.display) {
      displays.push(reply.display.data);
      await onDisplay?.(reply.display.data);
    }
  }
  throw new OxiosError("the cell's stream ended with no result");
}
