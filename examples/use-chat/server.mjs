// Serves the route on PORT, as `next start` would.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { POST } from "./route.mjs";

createServer(async (request, response) => {
  const reply = await POST(new Request("http://localhost/api/chat", { method: "POST", body: await text(request) }));
  response.writeHead(reply.status, Object.fromEntries(reply.headers));
  await pipeline(reply.body, response);
}).listen(Number(process.env.PORT), "127.0.0.1");
