// Needs OXIOS_ADDRESS, and in OXIOS_TOKEN a worker's token. tests/clients gives it both.

import assert from "node:assert/strict";
import { once, setMaxListeners } from "node:events";
import * as fs from "node:fs";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import test, { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import * as oxios from "oxios";

const kernel = oxios.connect();
const box = await oxios.Sandbox.create(kernel, { cwd: "/tmp", env: { NAME: "box" } });
const local = fs.mkdtempSync(`${tmpdir()}/oxios-`);
after(async () => {
  await box.close();
  fs.rmSync(local, { recursive: true });
});

async function ends(pid) {
  while ((await box.run(`kill -0 ${pid}`)).ok) await sleep(10);
}

test("a refusal is a typed error that names the flag", async () => {
  const reader = kernel.narrow({ read: ".", exec: "argv", maxCalls: 1 });
  await assert.rejects(reader.exec.run({ shell: "true" }), (error) => {
    assert.ok(error instanceof oxios.PermissionDenied);
    assert.deepEqual([error.reason, error.flag], ["PERMISSION_DENIED", "--exec shell"]);
    return true;
  });
  assert.equal((await reader.exec.run({ argv: ["echo", "hi"] })).stdout.toString(), "hi\n");
  await assert.rejects(reader.exec.run({ argv: ["true"] }), oxios.BudgetExceeded);
  await kernel.tokens.revoke({ id: reader.token.id });
  await assert.rejects(reader.tools.list(), oxios.TokenRevoked);
  await assert.rejects(box.files.read("missing"), { name: "NotFound", errno: "ENOENT" });
  const nowhere = oxios.connect({ address: `${local}/none` });
  await assert.rejects(nowhere.tools.list(), { name: "Unavailable", remedy: /oxios serve/ });
  nowhere.close();
  await assert.rejects(nowhere.tools.list(), /has been closed/);
});

test("a misspelled field, option or term is refused", async () => {
  await assert.rejects(kernel.exec.run({ argv: ["true"], sandbox_id: "x" }), /field sandbox_id/);
  await assert.rejects(box.run("true", { timeoutMs: 1 }), /field timeoutMs/);
  await assert.rejects(oxios.Sandbox.create({ network: false }), /field network/);
  assert.throws(() => kernel.narrow({ denyNet: "*" }), oxios.InvalidRequest);
  assert.throws(() => kernel.token.restrict({ paths: { reed: [] } }), /field reed/);
});

test("a renewed token is the same link, and narrows by its new expiry", async () => {
  const child = kernel.narrow({ ttl: "1m" });
  assert.throws(() => child.narrow({ ttl: "5m" }), oxios.PermissionDenied);
  const renewed = await kernel.renew(child, { ttl: "10m" });
  assert.equal(renewed.token.id, child.token.id);
  const grandchild = renewed.narrow({ ttl: "5m" });
  const { grant } = await grandchild.tokens.inspect();
  assert.ok(Math.abs(grant.expiresAt - grandchild.token.expiresAt) < 2);
});

test("a command takes input, and tells its output and its end", async () => {
  let heard = "";
  const onStdout = (text) => (heard += text);
  const line = "cat; printf '\\303'; sleep 0.05; printf '\\251'; echo $NAME >&2; exit 3";
  const result = await box.run(line, { stdin: ["a", Buffer.from("b")], onStdout });
  assert.deepEqual([heard, result.stdout, result.stderr], ["abé", "abé", "box\n"]);
  assert.equal(`${result}`, "exited with code 3");
  await assert.rejects(box.run(["false"], { check: true }), oxios.CommandFailed);
  assert.equal((await box.run("sleep 60", { timeout: 0.05 })).outcome, "timed out");
  const big = await box.run("cat", { stdin: Buffer.alloc(9 << 20, "x"), maxOutput: 3 });
  assert.deepEqual([big.stdout, big.lostBytes], ["xxx", (9 << 20) - 3]);
  assert.ok((await box.run("true", { stdin: Buffer.alloc(9 << 20) })).ok);
});

test("an abort or the caller's own error kills the command, and surfaces as itself", async () => {
  const [mine, controller] = [new Error("mine"), new AbortController()];
  const fail = () => Promise.reject(mine);
  for (const act of [fail, () => controller.abort(mine)]) {
    let pid;
    const settings = { signal: controller.signal, onStdout: (text) => act((pid = text.trim())) };
    await assert.rejects(box.run("echo $$; exec sleep 600", settings), (error) => error === mine);
    await ends(pid);
  }
  async function* broken() {
    yield "half";
    throw mine;
  }
  await assert.rejects(box.run("sleep 600", { stdin: broken() }), (error) => error === mine);
  await assert.rejects(box.files.write("half", broken()), (error) => error === mine);
  assert.equal(await box.files.exists("half"), false);
  const late = kernel.exec.run({ argv: ["sleep", "600"] }, { deadline: 0.1 });
  await assert.rejects(late, oxios.DeadlineExceeded);
});

test("a process is written to, read line by line and killed", async () => {
  const cat = await box.start(["cat"]);
  await cat.write("one\ntwo\nthr");
  for await (const line of cat.lines()) if (line === "one") break;
  await assert.rejects(cat.wait({ timeout: 0.05 }), oxios.DeadlineExceeded);
  assert.deepEqual(
    (await box.processes()).map((each) => each.id),
    [cat.id],
  );
  await cat.closeStdin();
  const rest = [];
  for await (const line of cat.lines()) rest.push(line);
  assert.deepEqual(rest, ["two", "thr"]);
  assert.equal((await cat.wait({ check: true })).stdout, "one\ntwo\nthr");

  const sleeper = await box.start("sleep 600");
  assert.ok(await sleeper.running());
  await sleeper[Symbol.asyncDispose]();
  assert.equal((await sleeper.wait()).details.signal, 9);
});

test("files are written, described, watched, moved and removed", async () => {
  const odd = "d/$(odd) \\xff \udcff 😀";
  await box.files.mkdir("d");
  const watch = await box.files.watch("d");
  assert.equal(await box.files.write(odd, "é", { mode: 0o640 }), 2);
  for await (const change of watch) if (change.path === odd) watch.close();
  const [entry] = await box.files.list("d");
  assert.deepEqual([entry.path, entry.kind, entry.mode], [odd, "file", 0o640]);
  assert.ok(Math.abs((await box.files.stat(odd)).modified - entry.modified) <= 1000);
  await box.files.move(odd, "d/plain");
  assert.equal(await box.files.read("d/plain"), "é");
  await assert.rejects(box.files.read("d/plain", { maxBytes: 1 }), { errno: "EFBIG" });
  await box.files.remove("d", { recursive: true });
  assert.equal(await box.files.exists("d"), false);
});

test("a folder goes up and comes down, and no link in it leads out", async () => {
  for (const name of ["up/a/empty", "down", "canary"])
    fs.mkdirSync(`${local}/${name}`, { recursive: true });
  fs.writeFileSync(`${local}/up/a/tool`, Buffer.alloc(3 << 20, "x"), { mode: 0o755 });
  fs.symlinkSync("a/tool", `${local}/up/link`);
  const seen = [];
  await box.files.upload(`${local}/up`, "tree", { onProgress: (p) => seen.push(p.done / p.total) });
  assert.deepEqual(seen, [1 / 3, 2 / 3, 1]);

  fs.symlinkSync(`${local}/canary`, `${local}/down/old`);
  const plant = "ln -s ../canary up; ln -s /tmp abs; ln -s old/new via; mkfifo pipe";
  await box.run(plant, { cwd: "tree", check: true });
  const done = await box.files.download("tree", `${local}/down`);
  assert.deepEqual(done.skipped.sort(), ["tree/abs", "tree/pipe", "tree/up", "tree/via"]);
  assert.deepEqual(fs.readdirSync(`${local}/down`).sort(), ["a", "link", "old"]);
  const { size, mode } = fs.statSync(`${local}/down/link`);
  assert.deepEqual(
    [size, mode & 0o100, fs.existsSync(`${local}/down/a/empty`)],
    [3 << 20, 64, true],
  );

  await box.files.write("tree/old/planted", "x");
  await assert.rejects(box.files.download("tree", `${local}/down`), { code: "ENOTDIR" });
  assert.deepEqual(fs.readdirSync(`${local}/canary`), []);
  await assert.rejects(box.files.download("tree", `${local}/new`, { maxBytes: 9 }), /over 9 bytes/);
  await box.files.download("tree/old/planted", `${local}/new/one`);
  assert.equal(fs.readFileSync(`${local}/new/one`, "utf8"), "x");
  await box.files.remove("tree", { recursive: true });
});

test("a fork has a copy of the files, and a closed sandbox says so", async () => {
  await box.files.write("state", "1");
  const fork = await box.fork();
  assert.equal((await fork.run("cat state; echo $NAME; echo 2 > state")).stdout, "1box\n");
  assert.equal(await box.files.read("state"), "1");
  const again = await oxios.Sandbox.attach(kernel, fork.id);
  await fork.close();
  assert.equal(await again.running(), false);
  await assert.rejects(fork.run("true"), /has been closed/);
  await assert.rejects(oxios.Sandbox.attach(kernel, fork.id), oxios.NotFound);
});

test("a staged sandbox shows its changes before it makes them", async () => {
  const staged = await oxios.Sandbox.create({ stage: true });
  await staged.run("echo new > staged.txt", { check: true });
  const { stage, digest } = await staged.diff();
  assert.equal(stage.changes.length, 1);
  await assert.rejects(kernel.files.read({ path: "staged.txt" }), oxios.NotFound);
  await staged.commit(digest);
  assert.equal((await kernel.files.read({ path: "staged.txt" })).text, "new\n");
  await staged.close();
});

test("cells keep their variables", async () => {
  const shown = [];
  await box.runCode("x = 6 * 7");
  const cell = await box.runCode("print('hi'); x", { onDisplay: (each) => shown.push(each) });
  assert.deepEqual([cell.stdout, cell.value, `${shown[0]["text/plain"]}`], ["hi\n", "42", "42"]);
  assert.equal(`${await box.runCode("1 / 0")}`, "ZeroDivisionError: division by zero");
});

test("a forwarded port carries a half-closed stream, and ends with its sandbox", async () => {
  const own = await oxios.Sandbox.create(kernel);
  const code = `import socket
listener = socket.create_server(("127.0.0.1", 3000))
print(flush=True)
while client := listener.accept()[0]:
    client.sendall(b"%d" % len(client.makefile("rb").read()))
    client.close()`;
  for await (const _ of await own.start(["/usr/bin/python3", "-c", code])) break;
  const forward = await own.forward(3000);
  const client = connect({ host: "127.0.0.1", port: forward.port, allowHalfOpen: true });
  assert.equal(`${await client.end(Buffer.alloc(3_000_000)).toArray()}`, "3000000");
  await assert.rejects(own.forward(3000, { localPort: forward.port }), oxios.Conflict);
  await own.close();
  await forward.wait();
  await assert.rejects(connect(forward.port, "127.0.0.1").toArray(), { code: "ECONNREFUSED" });
});

test("a crowd at a forwarded port opens 32 at a time, and all can stay", async () => {
  const handle = kernel.narrow({});
  const own = await oxios.Sandbox.create(handle);
  const code = `import socket
listener, held = socket.create_server(("127.0.0.1", 3000)), []
print(flush=True)
while client := listener.accept()[0]:
    held.append(client)
    client.send(b"hi")`;
  for await (const _ of await own.start(["/usr/bin/python3", "-c", code])) break;
  const forward = await own.forward(3000);
  const [real, slow] = [handle.ports.connect.bind(handle.ports), new AbortController()];
  let calls = 0;
  handle.ports.connect = async function* (...given) {
    calls++;
    if (!slow.signal.aborted) await once(slow.signal, "abort");
    yield* real(...given);
  };
  setMaxListeners(40, slow.signal);
  const clients = Array.from({ length: 40 }, () => connect(forward.port, "127.0.0.1"));
  const greetings = Promise.all(clients.map((client) => once(client, "data")));
  while (calls < 32) await sleep(10);
  await sleep(100);
  const atFirst = calls;
  slow.abort();
  const heard = (await greetings).join("");
  for (const client of clients) client.destroy();
  await own.close();
  assert.deepEqual([atFirst, heard], [32, "hi".repeat(40)]);
});
