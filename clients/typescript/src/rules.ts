// Network rules, the entries of `net`: [METHODS ]HOST[:PORT][/PATH]. A host is the widest rule.

import { InvalidRequest } from "./errors.js";
import { meetHosts, normalHost, splitHost } from "./hosts.js";

const METHODS = [
  ...["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "TRACE", "WEBSOCKET"],
  ...["PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH"],
];
const SCHEMES = new Map(Object.entries({ https: 443, http: 80, wss: 443, ws: 80 }));
const LEADING_METHODS = /^((?:[A-Za-z*]+[ \t,|]+)*[A-Za-z*]+),?[ \t]+([^ \t].*)$/s;

/** No methods and no path stand for any. */
type Rule = [methods: string[], place: string, path: string];

function parse(scope: string): Rule {
  const [, methods, place, path] = /^(?:(.*) )?([^/]*)(.*)$/.exec(scope)!;
  return [methods?.split(",") ?? [], place, path];
}

const write = ([methods, place, path]: Rule) => `${methods.join(",")} ${place}${path}`.trimStart();

/** The text is not repeated: it may hold a key or a password. */
function refuse(why: string): never {
  throw new InvalidRequest(`a rule is [METHODS ]HOST[:PORT][/PATH]: ${why}`);
}

/** Also reads a pasted URL, whose scheme gives the port. */
export function normalRule(typed: string): string {
  if (typed.length > 2048) refuse("it has at most 2048 characters");
  if (/[?#]/.test(typed)) refuse("it has no query or fragment");
  if (METHODS.includes(typed.split(" ").at(-1)!)) refuse("this one names no host");
  const text = typed.replace(/^[ \t]+|[ \t]+$/g, "");
  const [, named = "*", rest = text] = LEADING_METHODS.exec(text) ?? [];
  const [, scheme, host, path] = /^(?:([A-Za-z][A-Za-z\d+.-]*):\/\/)?([^/]*)(.*)$/s.exec(rest)!;
  if (host.includes("@")) refuse("it has no user or password");
  const port = scheme && (SCHEMES.get(scheme.toLowerCase()) ?? refuse(`${scheme}:// is not HTTP`));
  const place = normalHost(host);
  const withPort = port && !splitHost(place)[1] ? `${place}:${port}` : place;
  const rule = write([methodsIn(named), withPort, rulePath(path)]);
  return /^([\d.]+|\[.*\])\/\d{1,3}$/.test(rule) ? refuse("this is a block of addresses") : rule;
}

function methodsIn(text: string): string[] {
  const named = text.toUpperCase().split(/[ \t,|]+/);
  const unknown = named.find((method) => method !== "*" && !METHODS.includes(method));
  if (unknown) refuse(`${unknown} is not one of ${METHODS.join(", ")}`);
  return named.includes("*") ? [] : METHODS.filter((method) => named.includes(method));
}

function rulePath(text: string): string {
  if (/[ \t]|%(?![\dA-Fa-f]{2})|\p{Cs}/u.test(text)) refuse("a space is %20, and a % is %25");
  const path = text
    .replace(/\/\*\*?$/, "")
    .replace(/%([\dA-Fa-f]{2})|[^\w.~!$&'()*+,;=:@/-]/gu, (found, hex) => {
      if (!hex) return encodeURIComponent(found);
      const character = String.fromCharCode(parseInt(hex, 16));
      return /[\w.~-]/.test(character) ? character : found.toUpperCase();
    })
    // npm writes @scope%2fname for a package, and @scope/name for its files.
    .replace(/(?<=\/)(?:@|%40)([\w.~-]+)%2F(?!@|%40)/g, "@$1/")
    .replace(/\/+$/, "");
  if (path.includes("*")) refuse("a path covers all beneath it, with no other wildcard");
  if (/\/\.{0,2}(\/|$)|;|%(5C|[01].|7F)/.test(path)) {
    refuse("a path cannot hold //, a . or .. part, a ;, a backslash or a control character");
  }
  return path.length > 1024 ? refuse("a path has at most 1024 characters") : path;
}

export function meetRules(a: string, b: string): string | undefined {
  const [[methodsA, placeA, pathA], [methodsB, placeB, pathB]] = [parse(a), parse(b)];
  const [short, long] = [pathA, pathB].sort((x, y) => x.length - y.length);
  const methods = methodsA.length
    ? methodsA.filter((method) => !methodsB.length || methodsB.includes(method))
    : methodsB;
  if ((methodsA.length && !methods.length) || !`${long}/`.startsWith(`${short}/`)) return undefined;
  const place = meetHosts(placeA, placeB);
  return place && write([methods, place, long]);
}

/** The same rule, as one for each method. */
export function byMethod(scope: string): string[] {
  const [methods, place, path] = parse(scope);
  return methods.length ? methods.map((method) => write([[method], place, path])) : [scope];
}
