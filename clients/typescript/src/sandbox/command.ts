// A command's arguments, and running it to its end.

import { InvalidRequest, OxiosError } from "../errors.js";
import { noOthers } from "../messages.js";
import { least } from "../narrowing.js";
import type { Session } from "./session.js";
import { type Callbacks, chunks, type Data, Decoder, type Result, Tail } from "./streams.js";

/** A line for the shell, or a program and its arguments. */
export type Command = string | readonly string[];

export interface Settings extends Callbacks {
  stdin?: Data;
  cwd?: string;
  env?: Record<string, string>;
  user?: string;
  /** In seconds. Infinity is as long as the token allows. */
  timeout?: number;
  /** True, or its size. All output then arrives as stdout. */
  terminal?: boolean | { rows: number; columns: number };
}

export interface RunSettings extends Settings {
  /** Throw CommandFailed unless the exit code is 0. */
  check?: boolean;
  /** The result keeps the last this many bytes of each stream. Default: 16 MiB. */
  maxOutput?: number;
  /** Aborting kills the command. */
  signal?: AbortSignal;
}

export function seconds(session: Session, timeout: number | undefined): number | undefined {
  if (timeout === Infinity) return Math.min(least(session.kernel.token.links, "timeout"), 1e9);
  if (timeout === undefined || timeout > 0) return timeout;
  throw new InvalidRequest(`the timeout cannot be ${timeout}`);
}

/** For either of the kernel's ways to start a command. */
export function fields(session: Session, command: Command, settings: Settings) {
  const { cwd, env, user, timeout, terminal, ...more } = settings;
  const { stdin, onStdout, onStderr, onOutput, ...rest } = more;
  noOthers(rest);
  return {
    ...(typeof command === "string" ? { shell: command } : { argv: [...command] }),
    cwd,
    env,
    user,
    sandboxId: session.id,
    timeoutSeconds: seconds(session, timeout),
    terminal: terminal === true ? {} : terminal || undefined,
  };
}

export async function run(session: Session, command: Command, given: RunSettings): Promise<Result> {
  const { check, maxOutput, signal, ...settings } = given;
  const start = fields(session, command, settings);
  const [tail, decoder] = [new Tail(maxOutput), new Decoder()];

  async function* requests() {
    yield { start };
    for await (const stdin of chunks(settings.stdin ?? [])) yield { stdin };
  }

  // Leaving this loop is what kills the command, whatever has gone wrong here.
  for await (const reply of session.kernel.exec.stream(requests(), { signal })) {
    tail.add(reply);
    await decoder.tell(settings, reply);
    if (reply.result) return check ? tail.result(reply.result).check() : tail.result(reply.result);
  }
  throw new OxiosError("the command's stream ended with no result");
}
