// From a caller's fields to a whole message.

import { InvalidRequest } from "./errors.js";
import type { DeepPartial } from "./gen/oxios/v1/exec.js";

export interface Codec<M> {
  create(fields?: DeepPartial<M>): M;
  encode(message: M): { finish(): Uint8Array };
  decode(data: Uint8Array): M;
}

export function build<M>(codec: Codec<M>, fields: DeepPartial<M>): M {
  const message = codec.create(fields);
  checkNames(fields, message);
  return message;
}

export function encode<M>(codec: Codec<M>, fields: DeepPartial<M>): Buffer {
  try {
    const data = codec.encode(build(codec, fields)).finish();
    return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  } catch (error) {
    throw new InvalidRequest(`the request is not valid: ${(error as Error).message}`);
  }
}

/** A misspelled field would be dropped in silence, with whatever it was meant to restrict. */
function checkNames(given: unknown, taken: unknown): void {
  if (typeof given !== "object" || !given || ArrayBuffer.isView(given)) return;
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined) continue;
    if (!Object.hasOwn(Object(taken), name)) throw new InvalidRequest(`there is no field ${name}`);
    checkNames(value, (taken as Record<string, unknown>)[name]);
  }
}

/** The same, for the options that are left once the known ones have been taken out. */
export function noOthers(rest: object): void {
  checkNames(rest, {});
}
