// Vercel AI SDK: the route behind useChat. Its refund tool needs the user's approval.
import { openai } from "@ai-sdk/openai";
import { convertToModelMessages, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

async function shop(path, init) {
  const response = await fetch(process.env.SHOP_URL + path, init);
  if (!response.ok) throw new Error(`The shop answered ${response.status}.`);
  return response.json();
}

const tools = {
  order_read: tool({
    description: "Read an order.",
    inputSchema: z.object({ order_id: z.string() }),
    execute: ({ order_id }) => shop(`/orders/${order_id}`),
  }),
  refund: tool({
    description: "Pay an order back.",
    inputSchema: z.object({ order_id: z.string(), amount: z.number() }),
    needsApproval: true,
    execute: ({ order_id, amount }) =>
      shop(`/orders/${order_id}/refunds`, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify({ amount }),
      }),
  }),
};

export async function POST(request) {
  const { messages } = await request.json();
  const result = streamText({
    model: openai("gpt-4.1-mini"),
    system: "You are a shop's support agent. Read an order before you refund it.",
    messages: await convertToModelMessages(messages),
    tools,
    stopWhen: stepCountIs(8),
  });
  return result.toUIMessageStreamResponse();
}
