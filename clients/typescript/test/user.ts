// A user's program. tests/clients checks its types and runs it, with the packed package installed.

import { connect, PermissionDenied, Sandbox } from "oxios";
import { Outcome, type RunResponse } from "oxios/v1/exec";

using kernel = connect();
const reviewer = kernel.narrow({ read: ".", exec: ["argv"], ttl: "10m" });
const result: RunResponse = await reviewer.exec.run({ argv: ["echo", "hello"] });
if (result.outcome === Outcome.OUTCOME_EXITED) process.stdout.write(result.stdout);
try {
  await reviewer.exec.run({ shell: "true" });
} catch (error) {
  if (error instanceof PermissionDenied) console.log(`needs ${error.flag}`);
}
{
  await using box = await Sandbox.create(kernel);
  await using cat = await box.start("cat", { stdin: "piped" });
  for await (const line of cat.lines()) console.log(line.toUpperCase());
}
console.log(`${(await kernel.sandboxes.list()).sandboxes.length} left`);

export function mistakes() {
  // @ts-expect-error A request has only its own fields.
  void kernel.exec.run({ command: "true" });
  // @ts-expect-error So have terms.
  kernel.narrow({ root: "yes" });
}
