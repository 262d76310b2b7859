import type { Kernel } from "../kernel.js";

/** What a sandbox, its files and its processes share. */
export class Session {
  closed = false;
  readonly #kernel: Kernel;

  constructor(
    kernel: Kernel,
    readonly id: string,
  ) {
    this.#kernel = kernel;
  }

  get kernel(): Kernel {
    if (this.closed) throw new Error(`the sandbox ${this.id} has been closed`);
    return this.#kernel;
  }
}
