// Files and folders between the caller's disk and a sandbox. What the sandbox says is hostile.

import { isUtf8 } from "node:buffer";
import type { Stats } from "node:fs";
import * as fs from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { InvalidRequest } from "../errors.js";
import type { Entry, Files } from "./files.js";
import { isPlain, LocalFolder, type Parts, staysInside } from "./local.js";

export const MAX_ENTRIES = 1_000_000;
const MAX_DEPTH = 200;

export interface Progress {
  /** The file that is on its way, as the sandbox names it. */
  path: string;
  /** Bytes of the whole transfer. */
  done: number;
  total: number;
}

export interface TransferOptions {
  onProgress?(progress: Progress): unknown;
  /** Default: 8 GiB for a download, and any size for an upload. */
  maxBytes?: number;
}

export interface Transfer {
  files: number;
  size: number;
  /** Pipes, sockets, devices, names that are not UTF-8, and links that lead out of a download. */
  skipped: string[];
}

export function tooLarge(path: string, limit: number): InvalidRequest {
  const facts = { remedy: "raise maxBytes", errno: "EFBIG" };
  return new InvalidRequest(`${path} is over ${limit} bytes`, facts);
}

function checkSize(parts: Parts, entries: number): void {
  if (parts.length > MAX_DEPTH || entries > MAX_ENTRIES) {
    throw new InvalidRequest(`a folder can be ${MAX_DEPTH} deep, and hold ${MAX_ENTRIES} entries`);
  }
}

const beneath = (top: string, parts: Parts) => [top.replace(/\/$/, ""), ...parts].join("/");

export class Copier {
  readonly #done: Transfer = { files: 0, size: 0, skipped: [] };
  #total = 0;
  #limit = Infinity;

  constructor(
    readonly files: Files,
    readonly options: TransferOptions,
  ) {}

  async upload(
    local: string,
    remote: string,
    link: (target: string, path: string) => Promise<unknown>,
  ): Promise<Transfer> {
    const top = await fs.stat(local);
    if (!top.isDirectory()) {
      this.#expect(remote, top.size, Infinity);
      await this.#send(await fs.open(local), remote, top);
      return this.#done;
    }
    const folder = new LocalFolder(await fs.realpath(local));
    const entries = await this.#walkLocal(folder, remote);
    const total = entries.reduce((sum, [, each]) => sum + (each.isFile() ? each.size : 0), 0);
    this.#expect(remote, total, Infinity);
    await this.files.mkdir(remote);
    for (const [parts, status] of entries) {
      const path = beneath(remote, parts);
      if (status.isDirectory()) await this.files.mkdir(path);
      else if (status.isFile()) await this.#send(await folder.open(parts), path, status);
      else if (!status.isSymbolicLink()) this.#done.skipped.push(path);
      else await link(await folder.at(parts, (own) => fs.readlink(own)), path);
    }
    return this.#done;
  }

  async download(remote: string, local: string): Promise<Transfer> {
    const top = await this.files.stat(remote);
    const entries = top.kind === "folder" ? await this.#walkRemote(remote) : [];
    this.#expect(
      remote,
      entries.reduce((sum, [, each]) => sum + each.size, top.size),
      8 * 2 ** 30,
    );
    if (top.kind !== "folder") {
      // The caller chose this name, so it may be a link.
      const path = await fs.realpath(local).catch(() => resolve(local));
      await fs.mkdir(dirname(path), { recursive: true });
      await this.#fetch(top, new LocalFolder(await fs.realpath(dirname(path))), [basename(path)]);
      return this.#done;
    }
    await fs.mkdir(local, { recursive: true });
    const [folder, links] = [new LocalFolder(await fs.realpath(local)), [] as [Parts, Entry][]];
    for (const [parts, entry] of entries) {
      if (entry.kind === "folder") await folder.mkdir(parts);
      else if (entry.kind === "file") await this.#fetch(entry, folder, parts);
      else if (entry.kind === "link" && staysInside(parts, entry.target))
        links.push([parts, entry]);
      else this.#done.skipped.push(entry.path);
    }
    for (const [parts, { target }] of links) {
      await folder.replace(parts, (draft) => fs.symlink(target, draft));
    }
    for (const [parts, entry] of links) {
      if (!(await folder.leadsOut(parts))) continue;
      await folder.at(parts, fs.unlink);
      this.#done.skipped.push(entry.path);
    }
    return this.#done;
  }

  #expect(path: string, total: number, usualLimit: number): void {
    [this.#total, this.#limit] = [total, this.options.maxBytes ?? usualLimit];
    if (total > this.#limit) throw tooLarge(path, this.#limit);
  }

  async *#counted(path: string, pieces: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const piece of pieces) {
      if (this.#done.size + piece.length > this.#limit) throw tooLarge(path, this.#limit);
      yield piece;
      const done = (this.#done.size += piece.length);
      await this.options.onProgress?.({ path, done, total: Math.max(done, this.#total) });
    }
    this.#done.files += 1;
  }

  async #send(file: fs.FileHandle, path: string, status: Stats): Promise<void> {
    try {
      const pieces = file.createReadStream({ highWaterMark: 1 << 20 });
      await this.files.write(path, this.#counted(path, pieces), {
        mode: (status.mode & 0o777) | 0o600,
      });
    } finally {
      await file.close();
    }
  }

  #fetch(entry: Entry, folder: LocalFolder, parts: Parts): Promise<void> {
    const pieces = this.#counted(entry.path, this.files.stream(entry.path));
    const options = { flag: "wx", mode: (entry.mode & 0o755) | 0o600 };
    return folder.replace(parts, (draft) => fs.writeFile(draft, pieces, options));
  }

  /** Each folder comes before what is in it. */
  async #walkLocal(folder: LocalFolder, remote: string): Promise<[Parts, Stats][]> {
    const [found, folders] = [[] as [Parts, Stats][], [[]] as Parts[]];
    for (const above of folders) {
      await folder.inside(above, async (path) => {
        for (const name of (await fs.readdir(path, "buffer")).sort(Buffer.compare)) {
          const parts = [...above, name.toString()];
          checkSize(parts, found.length);
          if (!isUtf8(name)) {
            this.#done.skipped.push(beneath(remote, parts));
            continue;
          }
          const status = await fs.lstat(join(path, name.toString()));
          found.push([parts, status]);
          if (status.isDirectory()) folders.push(parts);
        }
      });
    }
    return found;
  }

  async #walkRemote(remote: string): Promise<[Parts, Entry][]> {
    const [found, folders] = [[] as [Parts, Entry][], [[]] as Parts[]];
    for (const above of folders) {
      const seen = new Set<string>();
      for (const entry of await this.files.list(beneath(remote, above) || "/")) {
        const parts = [...above, entry.name];
        checkSize(parts, found.length + this.#done.skipped.length);
        if (!isPlain(entry.name) || seen.has(entry.name)) {
          throw new InvalidRequest(`${remote} lists a name that is not safe: ${entry.name}`);
        }
        seen.add(entry.name);
        if (/\p{Surrogate}/u.test(entry.name + entry.target)) this.#done.skipped.push(entry.path);
        else {
          found.push([parts, entry]);
          if (entry.kind === "folder") folders.push(parts);
        }
      }
    }
    return found;
  }
}
