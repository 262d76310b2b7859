// Prints the name of each part that passes.
import assert from "node:assert/strict";
import { get } from "node:http";
import * as e2b from "e2b";
import { Sandbox } from "@e2b/code-interpreter";

const box = await Sandbox.create({ metadata: { "a b": "é&=" }, envs: { A: "1" } });
const text = (data) => new TextDecoder().decode(data);

const parts = {
  async commands() {
    assert.equal((await box.commands.run("echo $(whoami) $PWD $A")).stdout, "user /home/user 1\n");
    await assert.rejects(box.commands.run("exit 3"), { exitCode: 3, message: "exit status 3" });
    await assert.rejects(box.commands.run("sleep 300", { timeoutMs: 300 }), e2b.TimeoutError);
    await assert.rejects(box.commands.run("id", { user: "root" }), /--root/);
    let heard = "";
    const onStdout = (data) => void (heard += data);
    const cat = await box.commands.run("cat", { background: true, stdin: true, onStdout });
    assert.ok((await box.commands.list()).some((each) => each.pid === cat.pid));
    await cat.sendStdin("one ");
    const feed = await box.commands.streamInput(cat.pid);
    await feed.send("two");
    await feed.close();
    await cat.closeStdin();
    assert.equal((await cat.wait()).stdout, "one two");
    assert.equal(heard, "one two");
    assert.equal(await box.commands.kill(cat.pid), false);
  },

  async files() {
    const names = ["a/é \"q\"", "a/back\\slash", "a/b/deep"];
    await box.files.write(names.map((path) => ({ path, data: path })));
    for (const name of names) assert.equal(await box.files.read(name), name);
    await box.files.write("zipped", new Blob(["text"]).stream(), { gzip: true });
    assert.equal(text(await box.files.read("zipped", { format: "bytes" })), "text");
    assert.equal(await (await box.files.read("zipped", { format: "blob" })).text(), "text");
    const stream = await box.files.read("zipped", { format: "stream" });
    assert.equal(await new Response(stream).text(), "text");
    await box.files.write("empty", "");
    assert.equal(await box.files.read("empty"), "");
    assert.equal((await box.files.list("a", { depth: 2 })).length, 4);
    const { type, size, owner, modifiedTime } = await box.files.rename("zipped", "moved");
    assert.deepEqual([type, size, owner], ["file", 4, "user"]);
    assert.ok(modifiedTime.getFullYear() > 2000);
    assert.equal(await box.files.makeDir("a"), false);
    await assert.rejects(box.files.read("zipped"), e2b.FileNotFoundError);

    let tell;
    const told = new Promise((resolve) => (tell = resolve));
    const watch = await box.files.watchDir("a", (event) => event.type === "write" && tell(event));
    const body = new FormData();
    body.append("file", new Blob(["signed"]));
    const expiring = { useSignatureExpiration: 60 };
    await fetch(await box.uploadUrl("a/signed", expiring), { method: "POST", body });
    assert.equal((await told).name, "signed");
    await watch.stop();
    assert.equal(await (await fetch(await box.downloadUrl("a/signed", expiring))).text(), "signed");
  },

  async terminal() {
    let screen = "";
    const onData = (data) => void (screen += text(data));
    const terminal = await box.pty.create({ rows: 24, cols: 80, onData });
    await box.pty.resize(terminal.pid, { rows: 30, cols: 100 });
    await box.pty.sendInput(terminal.pid, new TextEncoder().encode("stty size; exit\n"));
    await terminal.wait();
    assert.match(screen, /30 100/);
  },

  async interpreter() {
    const heard = [];
    const first = await box.runCode("x = 42; print(x); {'a': x}", { onStdout: (m) => heard.push(m.line) });
    assert.deepEqual([heard, first.results[0].json], [["42\n"], { a: 42 }]);
    await assert.rejects(box.runCode("while True: pass", { timeoutMs: 300 }), e2b.TimeoutError);
    assert.equal((await box.runCode("x")).text, "42");
    const context = await box.createCodeContext();
    assert.equal((await box.runCode("x", { context })).error.name, "NameError");
    await box.restartCodeContext(context);
    await box.removeCodeContext(context);
    assert.equal((await box.listCodeContexts()).length, 1);
  },

  async ports() {
    const own = await e2b.Sandbox.create({ network: { allowPublicTraffic: false } });
    await own.files.write("site/index.html", "served");
    let onStdout;
    const listening = new Promise((resolve) => (onStdout = resolve));
    const line = "/usr/bin/python3 -u -m http.server 3000 --bind 127.0.0.1 -d site";
    await own.commands.run(line, { background: true, onStdout });
    await listening;
    // Not every resolver knows the names beneath localhost.
    const lookup = (name, options, done) => done(null, [{ address: "127.0.0.1", family: 4 }]);
    const ask = (headers) =>
      new Promise((resolve) => get(`http://${own.getHost(3000)}/`, { lookup, headers }, resolve));
    assert.equal((await ask({})).resume().statusCode, 403);
    const reply = await ask({ "e2b-traffic-access-token": own.trafficAccessToken });
    assert.equal((await reply.toArray()).join(""), "served");
    await own.kill();
  },

  async sandboxes() {
    await box.setTimeout(600_000);
    assert.ok((await box.getInfo()).endAt > new Date(Date.now() + 500_000));
    const [fork] = await box.fork();
    const { snapshotId } = await fork.createSnapshot();
    assert.equal(await fork.kill(), true);
    assert.equal(await (await e2b.Sandbox.create(snapshotId)).files.read("moved"), "text");
    assert.equal(await box.pause(), true);
    const query = { metadata: { "a b": "é&=" }, state: ["paused"] };
    const [paused, ...rest] = await e2b.Sandbox.list({ query }).nextItems();
    assert.deepEqual([paused.sandboxId, rest], [box.sandboxId, []]);
    assert.equal(await (await e2b.Sandbox.connect(box.sandboxId)).files.read("moved"), "text");
    await box.kill();
    assert.equal(await box.isRunning(), false);
    await assert.rejects(box.commands.run("true"), e2b.TimeoutError);
    await assert.rejects(box.getInfo(), e2b.SandboxNotFoundError);
    await assert.rejects(e2b.Sandbox.create({ apiKey: "e2b_00" }), e2b.AuthenticationError);
  },
};

for (const [name, check] of Object.entries(parts)) {
  await check();
  console.log(name);
}
