/// <reference types="node" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export type { Connection } from "./channel.js";
export * from "./errors.js";
export { Outcome } from "./gen/oxios/v1/exec.js";
export { connect, type ConnectOptions, Kernel } from "./kernel.js";
export { Cell, type CellSettings, type Display } from "./sandbox/cells.js";
export type { Command, RunSettings, Settings } from "./sandbox/command.js";
export { type Change, type Entry, Files, Watch } from "./sandbox/files.js";
export { Forward } from "./sandbox/forward.js";
export { Process } from "./sandbox/process.js";
export { Sandbox, type SandboxOptions } from "./sandbox/sandbox.js";
export { CommandFailed, type Data, type Output, Result } from "./sandbox/streams.js";
export type { Progress, Transfer, TransferOptions } from "./sandbox/transfer.js";
export type { Terms } from "./terms.js";
export { Token } from "./token.js";
export type { CallOptions, Replies } from "./transport.js";
