// A sandbox's files, as its commands see them.

import { posix } from "node:path";
import { InvalidRequest } from "../errors.js";
import type { FileEntry, WatchResponse } from "../gen/oxios/v1/files.js";
import type { Replies } from "../transport.js";
import { run } from "./command.js";
import type { Session } from "./session.js";
import { chunks, type Data } from "./streams.js";
import { Copier, MAX_ENTRIES, tooLarge, type Transfer, type TransferOptions } from "./transfer.js";

export interface Entry {
  name: string;
  path: string;
  /** file, folder, link, pipe, socket or device. Empty if it could not be examined. */
  kind: string;
  size: number;
  mode: number;
  modified: Date;
  owner: string;
  group: string;
  /** What a link points to. */
  target: string;
}

export interface Change {
  /** create, write, chmod, remove, rename or overflow. */
  event: string;
  path: string;
  folder: boolean;
}

// The file tools write a byte that is not UTF-8 as \xNN. Here it is half a surrogate pair, U+DCNN.
function toWire(path: string): string {
  const hex = (half: string) => `\\x${(half.charCodeAt(0) & 0xff).toString(16)}`;
  return path.replace(/\\(?=x([89a-f][\da-f]|5c))|[\udc80-\udcff]/gu, hex);
}

function fromWire(name: string): string {
  return name.replace(/\\x([89a-f][\da-f]|5c)/g, (_, hex) =>
    hex === "5c" ? "\\" : String.fromCharCode(0xdc00 + parseInt(hex, 16)),
  );
}

function entry(found: Omit<FileEntry, "error"> & { modifiedNs?: number }, path: string): Entry {
  const { kind, owner, group } = found;
  const [name, target, size] = [
    fromWire(found.name),
    fromWire(found.target),
    Math.max(0, found.size),
  ];
  const modified = new Date(found.modifiedNs ? found.modifiedNs / 1e6 : found.modified * 1000);
  return {
    name,
    path,
    kind,
    size,
    mode: parseInt(found.mode, 8) || 0,
    modified,
    owner,
    group,
    target,
  };
}

/** A relative path starts at the sandbox's working folder. */
export class Files {
  readonly #session: Session;
  readonly #user?: string;

  /** Use `Sandbox.files`. */
  constructor(session: Session, user?: string) {
    this.#session = session;
    this.#user = user;
  }

  /** The same files, with that user's permissions. The sandbox must have root. */
  asUser(user: string | undefined): Files {
    return new Files(this.#session, user);
  }

  get #stub() {
    return this.#session.kernel.files;
  }

  #at(path: string) {
    return { path: toWire(path), sandboxId: this.#session.id, user: this.#user };
  }

  /** A file's bytes, a piece at a time. */
  async *stream(path: string): AsyncGenerator<Buffer> {
    for await (const reply of this.#stub.download(this.#at(path))) yield reply.data;
  }

  /** `maxBytes` is 1 GiB by default. */
  async readBytes(path: string, { maxBytes = 1 << 30 } = {}): Promise<Buffer> {
    const pieces = [];
    let size = 0;
    for await (const piece of this.stream(path)) {
      if ((size += piece.length) > maxBytes) throw tooLarge(path, maxBytes);
      pieces.push(piece);
    }
    return Buffer.concat(pieces);
  }

  /** A file's text, with its own line ends. */
  async read(path: string, options: { encoding?: BufferEncoding; maxBytes?: number } = {}) {
    return (await this.readBytes(path, options)).toString(options.encoding);
  }

  /** Stores all of `data` or nothing, making the folders above. Returns the size. */
  async write(path: string, data: Data, options: { mode?: number } = {}): Promise<number> {
    const start = { ...this.#at(path), mode: options.mode?.toString(8).padStart(3, "0") };
    async function* requests() {
      yield { start };
      for await (const chunk of chunks(data)) yield { data: chunk };
      yield { finish: true };
    }
    return (await this.#stub.upload(requests())).size;
  }

  /** Copies a file or a folder, so that it is at `remote`. Links in a folder stay links. */
  upload(local: string, remote: string, options: TransferOptions = {}): Promise<Transfer> {
    // No file tool makes a link.
    const link = (target: string, path: string) =>
      run(this.#session, ["ln", "-sfT", "--", target, path], { user: this.#user, check: true });
    return new Copier(this, options).upload(local, remote, link);
  }

  /** Copies a file or a folder, so that it is at `local`. Nothing in it can lead outside. */
  download(remote: string, local: string, options: TransferOptions = {}): Promise<Transfer> {
    return new Copier(this, options).download(remote, local);
  }

  /** Without `follow`, it describes a link itself. */
  async stat(path: string, { follow = true } = {}): Promise<Entry> {
    return entry(await this.#stub.stat({ ...this.#at(path), follow }), path);
  }

  async exists(path: string): Promise<boolean> {
    try {
      return !!(await this.#stub.stat({ ...this.#at(path), follow: true, missingOk: true })).kind;
    } catch (error) {
      if (error instanceof InvalidRequest && ["ELOOP", "ENOTDIR"].includes(error.errno))
        return false;
      throw error;
    }
  }

  /** Absolute, and through no link. It need not exist. */
  async realpath(path = "."): Promise<string> {
    const found = await this.#stub.stat({ ...this.#at(path), follow: true, missingOk: true });
    return fromWire(found.realPath);
  }

  /** A folder's entries, by name. Links are not followed. */
  async list(path = "."): Promise<Entry[]> {
    // The kernel would list a file as a folder that holds it.
    if ((await this.stat(path)).kind !== "folder") {
      throw new InvalidRequest(`${path}: Not a directory`, { errno: "ENOTDIR" });
    }
    const [found, folder] = [[] as Entry[], path.replace(/\/?$/, "/")];
    while (found.length <= MAX_ENTRIES) {
      const page = await this.#stub.ls({ ...this.#at(path), offset: found.length });
      for (const each of page.entries) found.push(entry(each, folder + fromWire(each.name)));
      if (!page.truncated || !page.entries.length) return found;
    }
    throw new InvalidRequest(`${path} has more than ${MAX_ENTRIES} entries`);
  }

  /** Makes the folders above it too. False if it was there. */
  async mkdir(path: string): Promise<boolean> {
    return (await this.#stub.mkdir({ ...this.#at(path), parents: true })).created;
  }

  /** `to` is its whole new path. */
  async move(path: string, to: string, { overwrite = false } = {}): Promise<void> {
    await this.#stub.move({ ...this.#at(path), to: toWire(to), overwrite });
  }

  async remove(path: string, { recursive = false } = {}): Promise<void> {
    await this.#stub.remove({ ...this.#at(path), recursive });
  }

  /** The changes in a folder, from the moment that this resolves. */
  async watch(path = ".", { recursive = false } = {}): Promise<Watch> {
    const replies = this.#stub.watch({ ...this.#at(path), recursive });
    await replies[Symbol.asyncIterator]().next();
    return new Watch(replies, path);
  }
}

/** Iterate over it for changes. It ends when it is closed, a loop is left, or its folder is gone. */
export class Watch implements AsyncIterable<Change>, Disposable {
  readonly #replies: Replies<WatchResponse>;

  /** Use `Files.watch`. */
  constructor(
    replies: Replies<WatchResponse>,
    readonly path: string,
  ) {
    this.#replies = replies;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Change> {
    for await (const { event, name, folder } of this.#replies) {
      yield { event, path: posix.join(this.path, fromWire(name)), folder };
    }
  }

  close(): void {
    this.#replies.cancel();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
