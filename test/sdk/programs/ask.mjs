// Reads calls as lines of JSON, makes them all at once with the official SDKs, and prints a line for each result.
import { createInterface } from "node:readline";

import { AnthropicBedrock, AnthropicBedrockMantle } from "@anthropic-ai/bedrock-sdk";
import Anthropic from "@anthropic-ai/sdk";
import { BedrockRuntime } from "@aws-sdk/client-bedrock-runtime";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

const model = "a-model";
const modelId = "eu.anthropic.claude-opus-5-v1:0";
const user = (content) => [{ role: "user", content }];
const milliseconds = (call) => call.timeout * 1000 || undefined;
const options = (call, path = "") => ({ apiKey: "dummy", baseURL: call.url + path, maxRetries: call.retries, timeout: milliseconds(call) });
const ofType = (items, type) => items.filter((item) => item.type === type);
const joined = (items, member) => items.map((item) => item[member] ?? "").join("");

async function askClaude({ messages }, model, call) {
  const request = { model, max_tokens: 4096, messages: user(call.prompt) };
  const { content, stop_reason } = await (call.unary ? messages.create(request) : messages.stream(request).finalMessage());
  const calls = ofType(content, "tool_use").map((block) => JSON.stringify(block.input));
  return { reasoning: joined(content, "thinking"), text: joined(content, "text"), calls, finish: stop_reason };
}

// Bedrock's clients take their credentials from the environment, and their URL too if the call has none.
const apis = {
  anthropic: (call) => askClaude(new Anthropic(options(call)), model, call),

  invoke: (call) => askClaude(new AnthropicBedrock({ baseURL: call.url || undefined, maxRetries: call.retries, timeout: milliseconds(call) }), modelId, call),

  mantle: (call) => askClaude(new AnthropicBedrockMantle({ maxRetries: call.retries }), "anthropic.claude-opus-5", call),

  async converse(call) {
    const bedrock = new BedrockRuntime({ endpoint: call.url || undefined, maxAttempts: 1 + call.retries });
    const request = { modelId, messages: user([{ text: call.prompt }]) };
    if (call.unary) {
      const { output, stopReason } = await bedrock.converse(request);
      const { content } = output.message;
      const calls = content.filter((block) => block.toolUse).map((block) => JSON.stringify(block.toolUse.input));
      return { text: joined(content, "text"), calls, finish: stopReason };
    }
    const result = { reasoning: "", text: "", calls: [] };
    for await (const { contentBlockStart, contentBlockDelta, messageStop } of (await bedrock.converseStream(request)).stream) {
      const delta = contentBlockDelta?.delta ?? {};
      if (contentBlockStart) result.calls.push("");
      if (delta.toolUse) result.calls[result.calls.length - 1] += delta.toolUse.input;
      result.reasoning += delta.reasoningContent?.text ?? "";
      result.text += delta.text ?? "";
      result.finish ??= messageStop?.stopReason;
    }
    return result;
  },

  async chat(call) {
    const { completions } = new OpenAI(options(call, "/v1")).chat;
    const request = { model, messages: user(call.prompt) };
    const { choices } = await (call.unary ? completions.create(request) : completions.stream(request).finalChatCompletion());
    const [{ message, finish_reason }] = choices;
    return { text: message.content, calls: message.tool_calls?.map((c) => c.function.arguments), finish: finish_reason };
  },

  async responses(call) {
    const { responses } = new OpenAI(options(call, "/v1"));
    const request = { model, input: call.prompt };
    const { output, status, error } = await (call.unary ? responses.create(request) : responses.stream(request).finalResponse());
    if (status === "failed") return { error: "response.failed", message: error.message };
    if (status === "in_progress") return {};
    return {
      reasoning: joined(output.flatMap((item) => item.summary ?? []), "text"),
      text: joined(output.flatMap((item) => item.content ?? []), "text"),
      calls: ofType(output, "function_call").map((item) => item.arguments),
      finish: status,
    };
  },

  async gemini(call) {
    const retryOptions = call.retries ? { attempts: 1 + call.retries } : undefined;
    const { models } = new GoogleGenAI({ apiKey: "dummy", httpOptions: { baseUrl: call.url, timeout: milliseconds(call), retryOptions } });
    const request = { model, contents: call.prompt };
    const result = { reasoning: "", text: "", calls: [] };
    for await (const chunk of call.unary ? [await models.generateContent(request)] : await models.generateContentStream(request)) {
      for (const { content, finishReason } of chunk.candidates ?? []) {
        result.finish = finishReason;
        for (const { text, thought, functionCall } of content.parts) {
          if (functionCall) result.calls.push(JSON.stringify(functionCall.args));
          else result[thought ? "reasoning" : "text"] += text;
        }
      }
    }
    return result;
  },
};

function failed(error) {
  const status = error.status ?? error.$metadata?.httpStatusCode;
  const requestID = error.requestID ?? error.$metadata?.requestId;
  return { error: error.constructor.name, status: status === 200 ? 0 : status, requestID, message: error.message };
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const call = JSON.parse(line);
  console.log(JSON.stringify({ prompt: call.prompt, ...(await apis[call.api](call).catch(failed)) }));
});
