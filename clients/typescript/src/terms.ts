// Terms: a grant as people write it. They are the flags and policy keys, in camel case.

import { InvalidRequest } from "./errors.js";
import { Budget, Limits, Restriction } from "./gen/oxios/v1/grant.js";
import { count, duration, KINDS, nestedName, size, toolName } from "./names.js";

/** One string is one item. */
type List = string | readonly string[];

/** A kind that is left out is not changed, and an empty list means none. */
export interface Terms extends Partial<Record<keyof typeof KINDS, List>> {
  label?: string;
  workspace?: string;
  /** An empty name gives it up. */
  volume?: string;
  /** `read` and `write` are one kind: to name either replaces both. */
  read?: List;
  write?: List;
  hide?: List;
  protect?: List;
  /** One more of `images`. */
  image?: string;
  root?: boolean;
  gpu?: boolean;
  /** No later link can turn it off. */
  recordChanges?: boolean;
  /** A duration is seconds, or such as "10m". */
  ttl?: number | string;
  timeout?: number | string;
  cpu?: number | string;
  maxCpu?: number | string;
  /** A size is bytes, or such as "256M". */
  memory?: number | string;
  output?: number | string;
  scratch?: number | string;
  disk?: number | string;
  processes?: number;
  fuel?: number;
  maxCalls?: number;
  maxModelTokens?: number;
  maxConcurrentRuns?: number;
}

type Parse = (value: unknown) => number;
type Amount = ["limits", keyof Limits, Parse] | ["budget", keyof Budget, Parse];

export const AMOUNTS: Record<string, Amount> = {
  memory: ["limits", "memoryBytes", size],
  timeout: ["limits", "timeoutSeconds", duration],
  cpu: ["limits", "cpuSeconds", duration],
  processes: ["limits", "processes", count],
  output: ["limits", "outputBytes", size],
  scratch: ["limits", "scratchBytes", size],
  disk: ["limits", "diskBytes", size],
  fuel: ["limits", "fuel", count],
  maxCalls: ["budget", "calls", count],
  maxCpu: ["budget", "cpuSeconds", duration],
  maxModelTokens: ["budget", "modelTokens", count],
  maxConcurrentRuns: ["budget", "concurrentRuns", count],
};

/** The link that says what the terms say. */
export function restriction(terms: Terms): Restriction {
  const link = Restriction.create();
  for (const [term, value] of Object.entries(terms)) {
    try {
      // Python's spelling will do too, as from a policy that was read as JSON.
      const name = term.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
      if (value !== undefined && value !== null) set(link, name, value);
    } catch (error) {
      throw new InvalidRequest(`${term}: ${(error as Error).message}`);
    }
  }
  return link;
}

function set(link: Restriction, term: string, value: unknown): void {
  if (term === "label" || term === "workspace") link[term] = text(value);
  else if (term === "volume") link.volume = text(value) && nestedName(text(value));
  else if (term === "root" || term === "gpu" || term === "recordChanges") {
    if (typeof value !== "boolean") throw new Error("it is true or false");
    link[term] = value;
  } else if (term === "image") set(link, "images", value);
  else if (term === "read" || term === "write") {
    (link.paths ??= { read: [], write: [] })[term].push(...list(value));
  } else if (term === "hide" || term === "protect") link[term].push(...list(value));
  else if (term === "ttl") link.expiresAt = new Date(Date.now() + duration(value) * 1000);
  else if (Object.hasOwn(AMOUNTS, term)) {
    const [part, field, parse] = AMOUNTS[term];
    link[part] = { ...link[part], [field]: parse(value) };
  } else if (Object.hasOwn(KINDS, term)) {
    const kind = term as keyof typeof KINDS;
    const names = list(value).map(kind === "tools" ? toolName : KINDS[kind].normal);
    (link[kind] ??= { names: [] }).names.push(...new Set(names));
  } else throw new Error("there is no such term");
}

function text(value: unknown): string {
  if (typeof value !== "string") throw new Error("it takes text");
  return value;
}

function list(value: unknown): string[] {
  return (Array.isArray(value) || value instanceof Set ? [...value] : [value]).map(text);
}
