// The same desk as a Node service with no packages: Gemini's protocol, no memory of its own, and a streamed answer.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const { GOOGLE_GEMINI_BASE_URL, GEMINI_API_KEY, PORT } = process.env;
const parameters = { type: "OBJECT", properties: { id: { type: "STRING" } } };
const tools = [{ functionDeclarations: ["read", "pay"].map((name) => ({ name, parameters })) }];

async function converse(contents) {
  const url = `${GOOGLE_GEMINI_BASE_URL}/v1beta/models/mine:generateContent?key=${GEMINI_API_KEY}`;
  const reply = await (await fetch(url, { method: "POST", body: JSON.stringify({ contents, tools }) })).json();
  const { content } = reply.candidates[0];
  const calls = content.parts.flatMap((part) => part.functionCall ?? []);
  if (!calls.length) return content.parts.map((part) => part.text).join("");
  for (const { name, args } of calls) appendFileSync("ran.log", `${name} ${args.id}\n`);
  const parts = calls.map(({ name }) => ({ functionResponse: { name, response: { state: "real" } } }));
  return converse([...contents, content, { role: "user", parts }]);
}

createServer(async (request, response) => {
  const { chat } = await json(request);
  const text = await converse(chat.map(({ role, content }) => ({ role: role === "user" ? role : "model", parts: [{ text: content }] })));
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const piece of text.match(/.{1,4}/gs)) response.write(`data: ${JSON.stringify({ delta: { text: piece } })}\n\n`);
  response.end("data: [DONE]\n\n");
}).listen(Number(PORT), "127.0.0.1");
