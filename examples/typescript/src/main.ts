// Runs a command, streams another, narrows the token and reads a refusal.

import { Metadata } from "@grpc/grpc-js";
import { channel } from "./connect.js";
import {
  type DeepPartial,
  ExecServiceClient,
  RunRequest,
  type RunResponse,
  type StreamResponse,
} from "./gen/oxios/v1/exec.js";
import { refusalOf } from "./refusal.js";
import { Token } from "./token.js";

function bearer(token: Token): Metadata {
  const metadata = new Metadata();
  metadata.set("authorization", `Bearer ${token.reveal()}`);
  return metadata;
}

function run(exec: ExecServiceClient, token: Token, request: DeepPartial<RunRequest>) {
  return new Promise<RunResponse>((resolve, reject) =>
    exec.run(RunRequest.create(request), bearer(token), (error, reply) =>
      error ? reject(error) : resolve(reply),
    ),
  );
}

/** Answers the command's question, which it can only do if output arrives as it is written. */
async function converse(exec: ExecServiceClient, token: Token) {
  const call = exec.stream(bearer(token));
  call.write({ start: RunRequest.create({ shell: 'echo "who?"; read name; echo "hi, $name"' }) });
  for await (const reply of call as AsyncIterable<StreamResponse>) {
    if (reply.stdout) process.stdout.write(reply.stdout);
    if (reply.stderr) process.stderr.write(reply.stderr);
    if (reply.stdout && !call.writableEnded) call.end({ stdin: Buffer.from("TypeScript\n") });
    if (reply.result) console.log(`exit code ${reply.result.exitCode}`);
  }
}

async function tour(exec: ExecServiceClient, token: Token) {
  process.stdout.write((await run(exec, token, { argv: ["echo", "hello"] })).stdout);
  await converse(exec, token);

  const reviewer = token.narrow({
    label: "reviewer",
    paths: { read: ["."] },
    exec: { names: ["argv"] },
    expiresAt: new Date(Date.now() + 600_000),
    budget: { calls: 10 },
  });
  console.log(`narrowed to ${reviewer.id}`);
  process.stdout.write((await run(exec, reviewer, { argv: ["echo", "no shell needed"] })).stdout);
  try {
    await run(exec, reviewer, { shell: "echo a shell" });
  } catch (error) {
    const refusal = refusalOf(error);
    if (!refusal) throw error;
    console.log(`refused: ${refusal.reason}, needs ${refusal.metadata.flag}`);
  }
}

async function main() {
  if (!process.env.OXIOS_TOKEN) throw new Error("set OXIOS_TOKEN to a token");
  const token = Token.parse(process.env.OXIOS_TOKEN);
  const exec = new ExecServiceClient(...channel(process.env.OXIOS_ADDRESS));
  await tour(exec, token).finally(() => exec.close());
}

main().catch((error: Error) => {
  console.error(`${refusalOf(error)?.reason ?? "failed"}: ${error.message}`);
  process.exitCode = 1;
});
