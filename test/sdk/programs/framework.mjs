// Usage: node framework.mjs vercel MODEL...
// Does with Vercel's AI SDK what framework.py does with the Python frameworks.
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [framework, ...models] = process.argv.slice(2);

async function task(name, streamed) {
  const [provider, id] = name.split(":");
  const prompt = `${framework} ${name} ${streamed ? "streamed" : "whole"}`;
  const written = [];
  const write = tool({
    inputSchema: z.object({ path: z.string() }),
    execute({ path }) {
      written.push(path);
      return "written";
    },
  });
  const request = { model: { anthropic, openai }[provider](id), prompt, tools: { write }, stopWhen: stepCountIs(2) };
  const result = streamed ? streamText(request) : await generateText(request);
  let shown = "";
  for await (const part of result.fullStream ?? []) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") shown += part.text;
  }
  console.log(JSON.stringify({ prompt, answer: await result.text, shown, written }));
}

await Promise.all(models.flatMap((model) => [task(model, true), task(model, false)]));
