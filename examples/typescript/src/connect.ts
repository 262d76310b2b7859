import { readFileSync } from "node:fs";
import { type ChannelCredentials, type ChannelOptions, credentials } from "@grpc/grpc-js";

/** The arguments of a stub's constructor. Tokens are bearer secrets, so plain TCP is left out. */
export function channel(address = ""): [string, ChannelCredentials, ChannelOptions] {
  const options = {
    // A command must never run twice.
    "grpc.enable_retries": 0,
    "grpc.enable_http_proxy": 0,
    "grpc.max_receive_message_length": 64 << 20,
  };
  if (address.startsWith("unix:")) return [address, credentials.createInsecure(), options];
  if (!address.startsWith("tls://")) {
    throw new Error("set OXIOS_ADDRESS to unix:PATH or tls://HOST:PORT");
  }
  const [ca, key, cert] = ["CA", "KEY", "CERT"]
    .map((name) => process.env[`OXIOS_TLS_${name}`])
    .map((path) => (path ? readFileSync(path) : null));
  return [address.slice("tls://".length), credentials.createSsl(ca, key, cert), options];
}
