// A persistent sandbox.

import { resolveAddress } from "../channel.js";
import { InvalidToken, NotFound } from "../errors.js";
import type {
  CommitSandboxResponse,
  DiffSandboxResponse,
  SandboxInfo,
} from "../gen/oxios/v1/sandboxes.js";
import { connect, Kernel } from "../kernel.js";
import { type Cell, type CellSettings, runCell } from "./cells.js";
import { type Command, run, type RunSettings, type Settings } from "./command.js";
import { Files } from "./files.js";
import { Forward } from "./forward.js";
import { ignoring, Process } from "./process.js";
import { Session } from "./session.js";
import type { Result } from "./streams.js";

/** How to make a sandbox. See `sandboxes.create`. */
export interface SandboxOptions {
  image?: string;
  root?: boolean;
  /** Another name for its ordinary user, whose home is then /home/NAME. */
  user?: string;
  /** With root and user: that user keeps root's powers. */
  sudo?: boolean;
  /** From a granted folder to the path at which to show it. */
  mounts?: Record<string, string>;
  env?: Record<string, string>;
  cwd?: string;
  labels?: Record<string, string>;
  stage?: boolean;
  snapshot?: string;
  /** Ports to show on the loopback of the kernel's host, each as "HOST_PORT:PORT". */
  publish?: string[];
  /** End it after this many seconds. */
  timeout?: number;
}

/** With `await using`, it is closed at the block's end. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly files: Files;
  readonly #session: Session;
  readonly #options: SandboxOptions;
  #closing?: Promise<void>;

  private constructor(
    readonly kernel: Kernel,
    id: string,
    options: SandboxOptions,
  ) {
    this.id = id;
    this.#session = new Session(kernel, id);
    this.#options = options;
    this.files = new Files(this.#session);
  }

  /** With no kernel, it uses that of OXIOS_ADDRESS and OXIOS_TOKEN. */
  static create(options?: SandboxOptions): Promise<Sandbox>;
  static create(kernel: Kernel | undefined, options?: SandboxOptions): Promise<Sandbox>;
  static async create(first?: Kernel | SandboxOptions, second?: SandboxOptions): Promise<Sandbox> {
    const [kernel, options = {}] =
      first instanceof Kernel ? [first, second] : [usualKernel(), first ?? second];
    const { mounts = {}, timeout, ...rest } = options;
    const { id } = await kernel.sandboxes.create({
      mounts: Object.entries(mounts).map(([source, target]) => ({ source, target })),
      timeoutSeconds: timeout,
      ...rest,
    });
    return new Sandbox(kernel, id, options);
  }

  /** A sandbox that is running already. Closing this closes it for everyone. */
  static async attach(kernel: Kernel | undefined, id: string): Promise<Sandbox> {
    kernel ??= usualKernel();
    const found = await find(kernel, id);
    if (!found) throw new NotFound(`the sandbox ${id} has ended, or is not in this token's reach`);
    return new Sandbox(kernel, id, { root: found.root, stage: found.stage, labels: found.labels });
  }

  get #stub() {
    return this.#session.kernel.sandboxes;
  }

  /** Runs a shell line, or a program with its arguments, to its end. The usual timeout is 120 s. */
  run(command: Command, settings: RunSettings = {}): Promise<Result> {
    return run(this.#session, command, settings);
  }

  /** Starts a command in the background. Without `stdin`, its input stays open for `write`. */
  start(command: Command, settings: Settings = {}): Promise<Process> {
    return Process.start(this.#session, command, settings);
  }

  /** Runs Python as a notebook cell, so that its variables are there for the next. */
  runCode(code: string, settings: CellSettings = {}): Promise<Cell> {
    return runCell(this.#session, code, settings);
  }

  /** Shows one of its ports on this machine's loopback, at `localPort` or else at a free one. */
  forward(port: number, { localPort = 0 }: { localPort?: number } = {}): Promise<Forward> {
    return Forward.open(this.#session.kernel, this.id, port, localPort);
  }

  /** Those that `start` began here and that still run, whichever handle started them. */
  async processes(): Promise<Process[]> {
    const { processes } = await this.#session.kernel.processes.list();
    const here = processes.filter((each) => each.running && each.sandboxId === this.id);
    return here.map((each) => new Process(this.#session, each.id));
  }

  async running(): Promise<boolean> {
    if (this.#session.closed) return false;
    return (await find(this.#session.kernel, this.id)) !== undefined;
  }

  /** Has it end this many seconds from now. */
  async setTimeout(seconds: number): Promise<void> {
    await this.#stub.setTimeout({ id: this.id, timeoutSeconds: seconds });
  }

  /** Saves its own files, and returns an id to give a new sandbox as `snapshot`. */
  async snapshot(options: { label?: string; private?: boolean } = {}): Promise<string> {
    return (await this.#stub.snapshot({ ...options, id: this.id })).id;
  }

  /** A new sandbox with a copy of this one's own files, and its options unless given. */
  async fork(changed: SandboxOptions = {}): Promise<Sandbox> {
    const snapshot = await this.snapshot({ private: true });
    try {
      const options = { ...this.#options, image: undefined, publish: [], ...changed, snapshot };
      return await Sandbox.create(this.kernel, options);
    } finally {
      await this.kernel.snapshots.delete({ id: snapshot });
    }
  }

  /** With `stage`: what it has changed in the granted folders. */
  async diff(): Promise<DiffSandboxResponse> {
    const reply = await this.#stub.diff({ id: this.id });
    const { changes = [], totalChanges = 0 } = reply.stage ?? {};
    while (changes.length < totalChanges) {
      const { stage } = await this.#stub.diff({ id: this.id, offset: changes.length });
      if (!stage?.changes.length) break;
      changes.push(...stage.changes);
    }
    return reply;
  }

  /** Makes those changes real. With a diff's `digest`, only if they are still the same. */
  async commit(digest = ""): Promise<CommitSandboxResponse> {
    return this.#stub.commit({ id: this.id, digest });
  }

  /** Throws those changes away. */
  async reset(): Promise<void> {
    await this.#stub.reset({ id: this.id });
  }

  /** Ends the sandbox, with all that runs in it. */
  close(): Promise<void> {
    this.#session.closed = true;
    // It ends with its token, and the kernel forgets ended ones.
    const gone = ignoring(InvalidToken, NotFound);
    return (this.#closing ??= this.kernel.sandboxes.close({ id: this.id }).then(() => {}, gone));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `<oxios.Sandbox ${this.id}>`;
  }
}

let usual: Kernel | undefined;

/** One connection for the whole program. It does not keep Node running. */
function usualKernel(): Kernel {
  if (usual?.address !== resolveAddress()) usual = connect();
  return usual.withToken(process.env.OXIOS_TOKEN ?? "");
}

async function find(kernel: Kernel, id: string): Promise<SandboxInfo | undefined> {
  return (await kernel.sandboxes.list({ id })).sandboxes.find((each) => each.id === id);
}
