// What a token holds, so that asking for more is refused at once. Only a kernel enforces it.

import type { Restriction } from "./gen/oxios/v1/grant.js";
import { KINDS, type Kind, meetPaths, normalPath, paths } from "./names.js";
import { AMOUNTS } from "./terms.js";

const ALL: Record<string, Kind> = { write: paths("--write"), read: paths("--read"), ...KINDS };
const VOLUME_PATH = "/workspace";
type Scopes = Record<string, string[] | undefined>;

interface Held {
  workspace: string;
  aliases: Record<string, string>;
  /** Undefined if the first link had none. Empty once it has been given up. */
  volume?: string;
  root: boolean;
  gpu: boolean;
  /** Undefined for a filter that no link has set. */
  scopes: Scopes;
}

/** Each part of `link` that narrowing would drop, written as a flag. */
export function* excess(links: Restriction[], link: Restriction): Generator<string> {
  const held = links.slice(1).reduce(narrow, first(links[0]));
  const wanted = named(held, link);
  // What may be written is named once.
  wanted.read = wanted.read?.slice(0, link.paths?.read.length);
  for (const [name, kind] of Object.entries(ALL)) {
    for (const scope of wanted[name] ?? []) {
      const covered = (kind.split?.(scope) ?? [scope]).every(
        (part) => held.scopes[name]?.some((each) => kind.meet(each, part) === part) ?? true,
      );
      if (!covered) yield `${kind.flag} ${name === "net" ? quoted(scope) : scope}`;
    }
  }
  if (link.volume && !(held.volume && meetPaths(held.volume, link.volume) === link.volume)) {
    yield `--volume ${link.volume}`;
  }
  for (const name of ["root", "gpu"] as const) if (link[name] && !held[name]) yield `--${name}`;
  for (const term of Object.keys(AMOUNTS)) {
    const [asked, most] = [amount(link, term) ?? 0, least(links, term)];
    const flag = term.replace(/[A-Z]/g, "-$&").toLowerCase();
    if (asked > most) yield `--${flag} ${asked} (it holds ${most})`;
  }
  const end = expiry(links);
  if (end && link.expiresAt && link.expiresAt > end) {
    yield `--ttl past its expiry at ${end.toISOString()}`;
  }
}

/** For a shell. */
function quoted(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

export function least(links: Restriction[], term: string): number {
  return Math.min(...links.map((link) => amount(link, term) ?? Infinity));
}

export function expiry(links: Restriction[]): Date | undefined {
  const end = Math.min(...links.map((link) => link.expiresAt?.getTime() ?? Infinity));
  return end < Infinity ? new Date(end) : undefined;
}

function amount(link: Restriction, term: string): number | undefined {
  const [part, field] = AMOUNTS[term];
  return (link[part] as Record<string, number | undefined> | undefined)?.[field];
}

/** A minted link grants what it names, and a space if it names none. */
function first(link: Restriction): Held {
  const kinds = Object.entries(ALL).map(([name, kind]) => [name, kind.isFilter ? undefined : []]);
  const switches = { root: link.root ?? false, gpu: link.gpu ?? false };
  const empty = { workspace: "", aliases: link.origin?.aliases ?? {}, ...switches, scopes: {} };
  return {
    ...empty,
    workspace: workspace(empty, link),
    volume: link.volume || undefined,
    scopes: { ...Object.fromEntries(kinds), spaces: ["default"], ...named(empty, link) },
  };
}

function narrow(held: Held, link: Restriction): Held {
  const scopes = { ...held.scopes };
  for (const [name, wanted = []] of Object.entries(named(held, link))) {
    const common = scopes[name]?.flatMap((a) => wanted.flatMap((b) => ALL[name].meet(a, b) ?? []));
    scopes[name] = [...new Set(common ?? wanted)];
  }
  let volume = held.volume;
  if (volume !== undefined && link.volume !== undefined) {
    volume = (volume && link.volume && meetPaths(volume, link.volume)) || "";
    for (const name of volume ? [] : ["read", "write"]) {
      scopes[name] = scopes[name]?.filter((path) => !meetPaths(path, VOLUME_PATH));
    }
  }
  const [root, gpu] = [held.root && (link.root ?? true), held.gpu && (link.gpu ?? true)];
  return { ...held, workspace: workspace(held, link), volume, root, gpu, scopes };
}

/** The kinds that the link names, in normal form. */
function named(held: Held, link: Restriction): Scopes {
  const found: Scopes = {};
  for (const [name, kind] of Object.entries(KINDS)) {
    const names = link[name as keyof typeof KINDS]?.names;
    if (names) found[name] = names.map(kind.normal);
  }
  if (link.paths) {
    found.read = [...link.paths.read, ...link.paths.write];
    found.write = link.paths.write;
  }
  const base = workspace(held, link);
  for (const name of ["read", "write", "toolchains", "devices"].filter((name) => name in found)) {
    found[name] = found[name]?.map((path) => normalPath(path, base, held.aliases));
  }
  return found;
}

function workspace(held: Held, link: Restriction): string {
  return link.workspace ? normalPath(link.workspace, held.workspace, held.aliases) : held.workspace;
}
