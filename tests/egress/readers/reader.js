// Node's reading of each request, and that of the usual code on top of it.
const fs = require("node:fs");
const { posix } = require("node:path");
const [port, log] = process.argv.slice(2);

require("node:http")
  .createServer((request, response) => {
    const raw = request.url.split("?")[0];
    const paths = [raw];
    let method = request.headers["x-http-method-override"] ?? request.method;
    try {
      const url = new URL(request.url, "http://server");
      method = url.searchParams.get("_method") || method;
      paths.push(url.pathname, posix.normalize(decodeURIComponent(raw)));
    } catch {}
    const lines = paths.map((path) => `${JSON.stringify([method, path, request.url])}\n`);
    fs.appendFileSync(log, lines.join(""));
    response.end();
  })
  .listen(+port, "127.0.0.1");
