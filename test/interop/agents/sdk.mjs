// Usage: node sdk.mjs CLIENT PROMPT...
// Asks each prompt with an official SDK, and prints a line of JSON for each answer.
// The base URLs come from the environment, and the SDKs' own retries are off.

const model = "a-model";
const once = { maxRetries: 0 };
const user = (content) => [{ role: "user", content }];
const call = (name, input) => `${name}(${typeof input === "string" ? input : JSON.stringify(input)})`;

async function chat(client, prompt, seen) {
  const stream = client.chat.completions.stream({ model, messages: user(prompt) });
  const { message } = (await stream.on("content", seen).finalChatCompletion()).choices[0];
  return { text: message.content, calls: (message.tool_calls ?? []).map((c) => call(c.function.name, c.function.arguments)) };
}

async function respond(fields, prompt, seen) {
  const { OpenAI } = await import("openai");
  const stream = new OpenAI(once).responses.stream({ model, input: prompt, ...fields });
  const { output, status } = await stream.on("response.output_text.delta", (e) => seen(e.delta)).finalResponse();
  const of = (type) => output.filter((item) => item.type === type);
  return {
    text: status === "completed" ? of("message").flatMap((m) => m.content.map((part) => part.text)).join("|") : status,
    calls: of("function_call").map((c) => call(c.name, c.arguments)),
  };
}

const clients = {
  async anthropic(prompt, seen) {
    const { Anthropic } = await import("@anthropic-ai/sdk");
    const stream = new Anthropic(once).messages.stream({ model, max_tokens: 4096, messages: user(prompt) });
    const { content } = await stream.on("text", seen).finalMessage();
    const of = (type) => content.filter((block) => block.type === type);
    return { text: of("text").map((b) => b.text).join("|"), calls: of("tool_use").map((c) => call(c.name, c.input)) };
  },
  async chat(prompt, seen) {
    const { OpenAI } = await import("openai");
    return chat(new OpenAI(once), prompt, seen);
  },
  async azure(prompt, seen) {
    const { AzureOpenAI } = await import("openai");
    return chat(new AzureOpenAI({ ...once, apiVersion: "2024-10-21" }), prompt, seen);
  },
  responses: (prompt, seen) => respond({ store: false }, prompt, seen),
  background: (prompt, seen) => respond({ background: true }, prompt, seen),
  async gemini(prompt, seen) {
    const { GoogleGenAI } = await import("@google/genai");
    const answer = { text: "", calls: [] };
    for await (const chunk of await new GoogleGenAI({}).models.generateContentStream({ model, contents: prompt })) {
      for (const { text, thought, functionCall } of chunk.candidates?.[0]?.content?.parts ?? []) {
        if (functionCall) answer.calls.push(call(functionCall.name, functionCall.args));
        if (text && !thought) {
          answer.text += text;
          seen(text);
        }
      }
    }
    return answer;
  },
  // The prompt is a server's URL, and the answer that of its one tool.
  async mcp(url) {
    const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
    const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    const client = new Client({ name: "test", version: "1" });
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { reconnectionOptions: once }));
    const { content } = await client.callTool({ name: "explain" });
    await client.close();
    return { text: content[0].text };
  },
};

const [name, ...prompts] = process.argv.slice(2);
await Promise.all(
  prompts.map(async (prompt) => {
    let deltas = "";
    const answer = await clients[name](prompt, (text) => (deltas += text)).catch((error) => ({ error: String(error) }));
    console.log(JSON.stringify({ prompt, deltas, ...answer }));
  }),
);
