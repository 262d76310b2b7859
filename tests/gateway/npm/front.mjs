// Stands before `oxios mcp --http` for the conformance suite, which sends no token and calls its
// tools by fixed names. It adds the token and the server's prefix, and changes nothing else.
import http from "node:http";

const [url, prefix] = process.argv.slice(2);
const front = http.createServer(async (request, response) => {
  const body = Buffer.concat(await request.toArray())
    .toString()
    .replace(/"name":"test_/, `"name":"${prefix}test_`);
  const headers = { ...request.headers, authorization: `Bearer ${process.env.OXIOS_TOKEN}` };
  delete headers["content-length"];
  const onward = http.request(url, { method: request.method, headers }, (reply) => {
    delete reply.headers["content-length"];
    response.writeHead(reply.statusCode, reply.headers).flushHeaders();
    // Its list is the last that a stream holds, and may come in pieces.
    if (body.includes('"tools/list"')) {
      reply.toArray().then((all) => response.end(`${Buffer.concat(all)}`.replaceAll(prefix, "")));
    } else reply.pipe(response);
  });
  response.on("close", () => onward.destroy());
  onward.on("error", () => response.destroy()).end(body);
});
front.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${front.address().port}/mcp`));
