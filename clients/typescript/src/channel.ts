// Opens the gRPC channel to an address.

import { readFileSync } from "node:fs";
import { isIPv4 } from "node:net";
import { homedir } from "node:os";
import { isAbsolute, resolve } from "node:path";
import { type ChannelOptions, Client, credentials } from "@grpc/grpc-js";
import { InvalidRequest } from "./errors.js";
import { normalHost } from "./hosts.js";
import { duration } from "./names.js";

/** Each has a variable as its default. */
export interface Connection {
  /** `unix:PATH`, `tls://HOST:PORT`, or HOST:PORT on loopback. OXIOS_ADDRESS. */
  address?: string;
  /** The file of the authority to trust. OXIOS_TLS_CA. */
  ca?: string;
  /** The files of the client's own certificate and key. OXIOS_TLS_CERT, OXIOS_TLS_KEY. */
  cert?: string;
  key?: string;
  /** The name to expect of the kernel, if not the address's. OXIOS_TLS_NAME. */
  serverName?: string;
  /** Over TCP, ping the kernel after this much silence. OXIOS_KEEPALIVE, or 30 s. */
  keepalive?: number | string;
}

const TLS = "tls://";
const MAX_SOCKET_PATH = 107;
const OPTIONS: ChannelOptions = {
  // A command must never run twice.
  "grpc.enable_retries": 0,
  "grpc.service_config_disable_resolution": 1,
  // A proxy that the environment names would see the token.
  "grpc.enable_http_proxy": 0,
  "grpc.max_receive_message_length": 64 << 20,
  "grpc.max_send_message_length": 64 << 20,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  "grpc.use_local_subchannel_pool": 1,
};

export function resolveAddress(given?: string): string {
  const { OXIOS_ADDRESS, OXIOS_HOME, XDG_STATE_HOME = "" } = process.env;
  const state = isAbsolute(XDG_STATE_HOME) ? XDG_STATE_HOME : `${homedir()}/.local/state`;
  const address = given || OXIOS_ADDRESS || `unix:${OXIOS_HOME || `${state}/oxios`}/kernel.sock`;
  if (/^(unix:|[/.])/.test(address)) {
    const path = resolve(address.replace(/^unix:(\/\/)?/, ""));
    if (Buffer.byteLength(path) <= MAX_SOCKET_PATH) return `unix:${path}`;
    throw new InvalidRequest(`the socket path ${path} is over ${MAX_SOCKET_PATH} bytes`);
  }
  const [, tls, host, port] =
    /^(tls:\/\/)?([\w.-]{1,253}|\[[\da-fA-F:.]+\]):(\d{1,5})$/.exec(address) ?? [];
  if (!host || Number(port) > 65535) {
    throw new InvalidRequest(`${address} is not a kernel's address`, {
      remedy: "use unix:PATH, tls://HOST:PORT, or HOST:PORT on loopback",
    });
  }
  // Tokens are bearer secrets, and this channel is not encrypted.
  if (tls || isLoopback(host)) return address;
  throw new InvalidRequest(`${address} is plain TCP, which is allowed only on loopback`, {
    remedy: `use ${TLS}${address}`,
  });
}

/** Strict, since what is not quite an IP address would be looked up as a name. */
function isLoopback(host: string): boolean {
  if (host.startsWith("[")) return normalHost(host) === "[::1]";
  return host === "localhost" || (isIPv4(host) && host.startsWith("127."));
}

/** `address` has been through `resolveAddress`. */
export function openChannel(address: string, given: Connection): Client {
  const [options, env] = [{ ...OPTIONS }, process.env];
  if (!address.startsWith(TLS) && (given.ca || given.cert || given.key || given.serverName)) {
    throw new InvalidRequest(`${address} has no TLS, so it takes no certificate: use ${TLS}`);
  }
  if (address.startsWith("unix:"))
    return new Client(address, credentials.createInsecure(), options);

  const silence = duration(given.keepalive || env.OXIOS_KEEPALIVE || 30);
  if (silence < 1 || silence > 86_400) throw new InvalidRequest("keepalive is from 1 s to a day");
  options["grpc.keepalive_time_ms"] = options["grpc.keepalive_timeout_ms"] = silence * 1000;
  const target = `dns:${address.replace(TLS, "")}`;
  if (!address.startsWith(TLS)) return new Client(target, credentials.createInsecure(), options);

  const name = given.serverName || env.OXIOS_TLS_NAME;
  if (name) options["grpc.ssl_target_name_override"] = name;
  const cert = given.cert || env.OXIOS_TLS_CERT;
  // The variable's key belongs to the variable's certificate.
  const key = given.key || (given.cert ? undefined : env.OXIOS_TLS_KEY);
  if (key && !cert) throw new InvalidRequest("a key needs its certificate: set OXIOS_TLS_CERT");
  try {
    const files = [given.ca || env.OXIOS_TLS_CA, key || cert, cert];
    const pems = files.map((path) => (path ? readFileSync(path) : null));
    return new Client(target, credentials.createSsl(...pems), options);
  } catch (error) {
    // Not its message, which would quote a key that was given in place of its path.
    const { code } = error as NodeJS.ErrnoException;
    throw new InvalidRequest(`cannot use the files named by ca, cert and key: ${code}`);
  }
}
