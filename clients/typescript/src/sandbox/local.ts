// A folder on the caller's own disk, beneath which no link is ever followed.
//
// A guest may be able to change that folder meanwhile, so each step is taken from a descriptor.
// Node reaches one only through Linux's /proc, and no guest runs on another system.

import { randomBytes } from "node:crypto";
import { constants, existsSync } from "node:fs";
import * as fs from "node:fs/promises";
import { join } from "node:path";

/** The names that lead from the top of a folder to something in it. */
export type Parts = readonly string[];

const { O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = constants;
const BY_DESCRIPTOR = process.platform === "linux" && existsSync("/proc/self/fd");

/** Whether it names one entry of a folder, and nothing else. */
export function isPlain(name: string): boolean {
  if (process.platform === "win32" && /[\\:]|[. ]$/.test(name)) return false;
  return !["", ".", ".."].includes(name) && !/[/\0]/.test(name);
}

/** For a link. A `..` after a name is refused, since that name may be a link too. */
export function staysInside(parts: Parts, target: string): boolean {
  const names = target.split("/").filter((name) => name && name !== ".");
  const ups = [...names, ""].findIndex((name) => name !== "..");
  return /^[^/]/.test(target) && ups < parts.length && names.slice(ups).every(isPlain);
}

export class LocalFolder {
  /** `path` leads through no link. */
  constructor(readonly path: string) {}

  /** Gives `use` a path to the folder at `parts`, which is good until it returns. */
  async inside<T>(parts: Parts, use: (folder: string) => Promise<T>): Promise<T> {
    let [folder, held] = ["", undefined as fs.FileHandle | undefined];
    try {
      for (const name of [this.path, ...parts]) {
        folder = folder ? join(folder, name) : name;
        if (BY_DESCRIPTOR) {
          const above = held;
          held = await fs.open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
          folder = `/proc/self/fd/${held.fd}`;
          await above?.close();
        } else if (!(await fs.lstat(folder)).isDirectory()) {
          throw new Error(`${folder} is not a folder`);
        }
      }
      return await use(folder);
    } catch (error) {
      const failure = error as NodeJS.ErrnoException;
      if (failure?.path?.startsWith("/proc/self/fd/")) {
        failure.message += `, in ${join(this.path, ...parts)}`;
      }
      throw error;
    } finally {
      await held?.close();
    }
  }

  at<T>(parts: Parts, use: (path: string) => Promise<T>): Promise<T> {
    return this.inside(parts.slice(0, -1), (folder) => use(join(folder, parts.at(-1)!)));
  }

  open(parts: Parts): Promise<fs.FileHandle> {
    return this.at(parts, (path) => fs.open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  }

  async mkdir(parts: Parts): Promise<void> {
    await this.at(parts, (path) => fs.mkdir(path)).catch((error) => {
      if (error.code !== "EEXIST") throw error;
    });
    await this.inside(parts, async () => {});
  }

  /** `make` gets a new name beside it, which takes its place unless there is an error. */
  replace(parts: Parts, make: (draft: string) => Promise<void>): Promise<void> {
    return this.at(parts, async (path) => {
      const draft = join(path, "..", `.oxios-${randomBytes(8).toString("hex")}`);
      try {
        await make(draft);
        await fs.rename(draft, path);
      } catch (error) {
        await fs.unlink(draft).catch(() => {});
        throw error;
      }
    });
  }

  /** Whether a link leads out by way of one that was there before. It may lead to nothing yet. */
  async leadsOut(parts: Parts): Promise<boolean> {
    const [real, rest] = [[] as string[], [...parts]];
    for (let hops = 0; rest.length;) {
      const name = rest.shift()!;
      if (name === ".." && real.pop() === undefined) return true;
      if (["", ".", ".."].includes(name)) continue;
      const target = await fs.readlink(join(this.path, ...real, name)).catch(() => "");
      if (!target) real.push(name);
      else if (/^([/\\]|[a-z]:)/i.test(target) || ++hops > 40) return true;
      else rest.unshift(...target.split("/"));
    }
    return false;
  }
}
