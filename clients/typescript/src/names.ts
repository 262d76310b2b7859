// Names of resources: their normal forms, and what two of them have in common. Also units.

import { posix } from "node:path";
import { InvalidRequest } from "./errors.js";
import { DOMAINS, TOOLS } from "./gen/stubs.js";
import { meetSecrets, normalSecret } from "./hosts.js";
import { byMethod, meetRules, normalRule } from "./rules.js";

export interface Kind {
  flag: string;
  normal(text: string): string;
  /** The widest scope that is inside both. */
  meet(a: string, b: string): string | undefined;
  /** Where several scopes can cover one together: its parts. */
  split?(scope: string): string[];
  /** A filter that no link sets lets everything through. */
  isFilter?: boolean;
}

const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;
const SECONDS: Record<string, number> = { ms: 0.001, s: 1, m: 60, h: 3600, d: 86_400 };

function refuse(value: unknown, what: string): never {
  throw new InvalidRequest(`${JSON.stringify(String(value).slice(0, 128))} is not ${what}`);
}

/** Bytes, from 4096, "256M" or "1.5GiB". Units are powers of 1024. */
export function size(value: unknown): number {
  const form = new RegExp(String.raw`^${NUMBER}\s*(?:([kmgt])i?)?b?$`);
  const [, number, unit = " "] = form.exec(String(value).trim().toLowerCase()) ?? [];
  if (!(+number > 0 && +number < 2 ** 50)) refuse(value, "a size, such as 256M or 2G");
  return Math.min(Math.ceil(+number * 1024 ** " kmgt".indexOf(unit)), 2 ** 60);
}

/** Seconds, from 90, "10m" or "1h30m". */
export function duration(value: unknown): number {
  const [text, part] = [
    String(value).trim().toLowerCase(),
    String.raw`${NUMBER}\s*(ms|s|m|h|d)\s*`,
  ];
  let seconds = typeof value === "number" || new RegExp(`^${NUMBER}$`).test(text) ? +text : 0;
  if (new RegExp(`^(?:${part})+$`).test(text)) {
    for (const [, n, unit] of text.matchAll(new RegExp(part, "g"))) seconds += +n * SECONDS[unit];
  }
  return seconds > 0 && seconds < 1e10 ? seconds : refuse(value, "a duration, such as 30s or 2h");
}

export function count(value: unknown): number {
  return /^\d{1,18}$/.test(String(value).trim()) ? Number(value) : refuse(value, "a whole number");
}

function oneOf(name: string, known: readonly string[], what: string): string {
  return known.includes(name) ? name : refuse(name, `${what}: ${known.join(", ")}`);
}

export function normalPath(path: string, workspace: string, aliases: Record<string, string>) {
  if (!path || path.includes("\0")) refuse(path, "a path");
  if (!path.startsWith("/") && !workspace) refuse(path, "absolute, and there is no workspace");
  const whole = posix.resolve("/", workspace, path);
  const longestFirst = Object.keys(aliases).sort((a, b) => b.length - a.length);
  const spelling = longestFirst.find((each) => meetPaths(whole, each) === whole);
  return spelling ? posix.resolve(`${aliases[spelling]}/${whole.slice(spelling.length)}`) : whole;
}

export function meetPaths(a: string, b: string): string | undefined {
  const [short, long] = a.length <= b.length ? [a, b] : [b, a];
  return long === short || long.startsWith(`${short.replace(/\/+$/, "")}/`) ? long : undefined;
}

const normalName = (text: string) => (text && !text.includes("\0") ? text : refuse(text, "a name"));

function normalFamily(text: string): string {
  const misplaced = text !== "*" && text.replace(/\/\*$/, "").includes("*");
  return misplaced ? refuse(text, "a name: * stands alone or after a last /") : normalName(text);
}

/** A server's bare name stands for all its tools. */
const normalMcp = (text: string) => (/^\*$|\//.test(normalFamily(text)) ? text : `${text}/*`);

function meetFamilies(a: string, b: string): string | undefined {
  const covers = (wide: string, narrow: string) =>
    wide === narrow || (wide.endsWith("*") && narrow.startsWith(wide.slice(0, -1)));
  return covers(a, b) ? b : covers(b, a) ? a : undefined;
}

export function nestedName(text: string): string {
  const good = text.length <= 128 && /^[a-z\d][a-z\d._-]*(\/[a-z\d][a-z\d._-]*)*$/.test(text);
  return good
    ? text
    : refuse(text, "up to 128 of a-z, 0-9, '.', '_' and '-', with / between levels");
}

function normalRight(text: string): string {
  const [, domain, right] = /^(.*?):(.*)$/.exec(text) ?? refuse(text, "DOMAIN:RIGHT");
  oneOf(domain, DOMAINS, "a domain");
  oneOf(right, ["read", "write", "execute", "delegate"], "a right");
  return text;
}

function normalCertificate(text: string): string {
  const digits = text.toLowerCase().replace(/^sha256:|:/g, "");
  return /^[\da-f]{64}$/.test(digits) ? `sha256:${digits}` : refuse(text, "a SHA-256 fingerprint");
}

/** The name that a filter on tools knows a tool by, given as exec.run or exec_run. */
export function toolName(text: string): string {
  const name = Object.keys(TOOLS).find((each) => text === each || text === each.replace(".", "_"));
  return name ? TOOLS[name] : refuse(text, "a tool");
}

/** One number stands for the same port on both sides. */
function normalPorts(text: string): string {
  const [, outer, inner = outer] =
    /^(?:(?:127\.0\.0\.1|localhost):(?=.*:))?(\d{1,5})(?::(\d{1,5}))?$/.exec(text) ?? [];
  const ports = [outer, inner].map(Number);
  const good = ports.every((port) => port > 0 && port < 65536);
  return good ? ports.join(":") : refuse(text, "HOST_PORT:PORT");
}

function normalDevice(text: string): string {
  const path = text.startsWith("/") ? normalPath(text, "", {}) : "/";
  return ["/", "/dev"].includes(path) ? refuse(text, "a device's whole path") : path;
}

const equal = (a: string, b: string) => (a === b ? a : undefined);
const family = (flag: string): Kind => ({ flag, normal: normalFamily, meet: meetFamilies });
export const paths = (flag: string): Kind => ({ flag, normal: normalName, meet: meetPaths });

/** By the name of their field in Restriction. */
export const KINDS = {
  toolchains: paths("--toolchain"),
  exec: {
    flag: "--exec",
    normal: (mode) => oneOf(mode, ["argv", "shell", "wasm"], "an exec mode"),
    meet: equal,
  },
  commands: { flag: "--command", normal: normalName, meet: equal, isFilter: true },
  net: { flag: "--net", normal: normalRule, meet: meetRules, split: byMethod },
  secrets: { flag: "--secret", normal: normalSecret, meet: meetSecrets },
  programs: family("--program"),
  models: family("--model"),
  mcp: { ...family("--mcp"), normal: normalMcp },
  images: family("--image"),
  publish: { flag: "--publish", normal: normalPorts, meet: equal },
  devices: { ...paths("--device"), normal: normalDevice },
  allow: { flag: "--allow", normal: normalRight, meet: equal },
  spaces: {
    flag: "--space",
    normal: (text) => (text === "*" ? text : nestedName(text)),
    meet: (a, b) => (a === "*" ? b : b === "*" ? a : meetPaths(a, b)),
  },
  tools: { flag: "--tool", normal: normalName, meet: equal, isFilter: true },
  certificates: { flag: "--certificate", normal: normalCertificate, meet: equal, isFilter: true },
} satisfies Record<string, Kind>;
