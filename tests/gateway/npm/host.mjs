// A host made with the official SDK. It starts the command that it is given, and prints what it saw.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
let changed = () => {};
const change = () => new Promise((resolve) => (changed = resolve));
client.setNotificationHandler(ToolListChangedNotificationSchema, () => changed());
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

const call = (name, given, options) =>
  client.callTool({ name, arguments: given }, undefined, options);
async function listedWith(...wanted) {
  for (;;) {
    const next = change();
    const { tools } = await client.listTools();
    if (wanted.every((name) => tools.some((tool) => tool.name === name))) return tools;
    await next;
  }
}
async function reports(name, given) {
  const heard = [];
  await call(name, given, { onprogress: (report) => heard.push(report) });
  return heard;
}

const tools = await listedWith("all__echo", "fs__read_file", "mem__read_graph", "mock__echo");
const entity = { name: "oxios", entityType: "project", observations: ["é"] };
await call("mem__create_entities", { entities: [entity] });
await call("exec_run", { shell: "echo kept >/tmp/note" });
const [own, relayed] = await Promise.all([
  reports("exec_run", { argv: ["sleep", "2.5"] }),
  reports("all__trigger-long-running-operation", { duration: 0.6, steps: 3 }),
]);
const seen = {
  capabilities: client.getServerCapabilities(),
  weatherTool: tools.find((tool) => tool.name === "all__get-structured-content"),
  weather: await call("all__get-structured-content", { location: "Chicago" }),
  links: await call("all__get-resource-links", { count: 1 }),
  annotated: await call("all__get-annotated-message", { messageType: "error" }),
  graph: await call("mem__read_graph", {}),
  file: await call("fs__read_text_file", { path: `${process.cwd()}/a.txt` }),
  picture: await call("files_read", { path: "a.png" }),
  note: await call("files_read", { path: "/tmp/note" }),
  unknown: await Promise.all(
    ["nope", "all__nope", "none__nope"].map((name) => call(name, {}).catch((error) => error.code)),
  ),
  own,
  relayed,
};
const grown = change();
await call("mock__grow", {});
await grown;
await listedWith("mock__grown");
console.log(JSON.stringify(seen));
await client.close();
