// Hosts, and the secrets that are for them: their normal forms, and what two have in common.

import { isIPv4, isIPv6 } from "node:net";
import { domainToASCII } from "node:url";
import { InvalidRequest } from "./errors.js";

export function splitHost(scope: string): [string, string] {
  const at = scope.endsWith("]") ? -1 : scope.lastIndexOf(":");
  return at < 0 ? [scope, ""] : [scope.slice(0, at), scope.slice(at + 1)];
}

const joinHost = (host: string, port: string) => (port ? `${host}:${port}` : host);
const isAddress = (host: string) => /^(\[.*|(.*\.)?(\d+|0x[\da-f]*))$/.test(host);

export function normalHost(text: string): string {
  const [host, port] = isIPv6(text) ? [`[${text}]`, ""] : splitHost(text);
  const name = normalHostName(host);
  const isPort = /^\d{1,5}$/.test(port) && +port > 0 && +port < 65536;
  if (!name || !(port ? isPort : isIPv6(text) || host === text)) {
    throw new InvalidRequest(`${JSON.stringify(text.slice(0, 128))} is not HOST or HOST:PORT`);
  }
  return joinHost(name, port && String(+port));
}

function normalHostName(host: string): string | undefined {
  if (host === "*") return host;
  if (/^\[[^%]*\]$/.test(host)) {
    return isIPv6(host.slice(1, -1)) ? new URL(`http://${host}`).hostname : undefined;
  }
  const [, star = "", typed] = /^(\*\.)?(.*)$/s.exec(host)!;
  // Node would stop reading at one of these, or decode it.
  if (/[/\\?#%@\s]/.test(typed)) return undefined;
  const ascii = /^[\0-\x7f]*$/.test(typed) ? typed : domainToASCII(typed);
  const name = ascii.replace(/\.$/, "").toLowerCase();
  if (isAddress(name)) return !star && isIPv4(name) ? name : undefined;
  return /^[\w-]{1,63}(\.[\w-]{1,63})*$/.test(name) ? star + name : undefined;
}

function hostCovers(wide: string, narrow: string): boolean {
  // Naming an address or localhost opens non-public addresses, so no wildcard may lead there.
  const isPublic = !isAddress(narrow) && !`.${narrow}`.endsWith(".localhost");
  return wide === narrow || (wide.startsWith("*") && isPublic && narrow.endsWith(wide.slice(1)));
}

export function meetHosts(a: string, b: string): string | undefined {
  const [[hostA, portA], [hostB, portB]] = [splitHost(a), splitHost(b)];
  if (portA && portB && portA !== portB) return undefined;
  if (hostCovers(hostA, hostB)) return joinHost(hostB, portA || portB);
  return hostCovers(hostB, hostA) ? joinHost(hostA, portA || portB) : undefined;
}

export function normalSecret(text: string): string {
  const [, name, host] = /^([A-Za-z_]\w*)@(.+)$/.exec(text) ?? [];
  // The text is not repeated: it may be the secret's value, typed in the wrong place.
  if (!name) throw new InvalidRequest("a secret is written NAME@HOST");
  return `${name}@${normalHost(host)}`;
}

export function meetSecrets(a: string, b: string): string | undefined {
  const [[nameA, hostA], [nameB, hostB]] = [a.split("@"), b.split("@")];
  const host = nameA === nameB ? meetHosts(hostA, hostB) : undefined;
  return host && `${nameA}@${host}`;
}
