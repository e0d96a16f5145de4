// An agent on the `ai` package. It runs in the folder where the package is installed: node - URL < agent.mjs
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { jsonSchema, stepCountIs, streamText, tool } from "ai";

const provider = createOpenAICompatible({ name: "mock", baseURL: `${process.argv[2]}/v1`, apiKey: "dummy" });
const read_file = tool({
  inputSchema: jsonSchema({ type: "object", properties: { path: { type: "string" } } }),
  execute: async ({ path }) => Array.from({ length: 30 }, (_, line) => `${path}:${line}: nothing of note`).join("\n"),
});
const result = streamText({
  model: provider("mock"),
  system: "You review code.",
  prompt: process.argv[3],
  tools: { read_file },
  stopWhen: stepCountIs(30),
  headers: { "X-Provenance-Window": "review", "X-Provenance-Tags": "customer=c1" },
});
for await (const text of result.textStream) process.stdout.write(text);
