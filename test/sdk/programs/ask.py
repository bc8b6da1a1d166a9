"""Reads calls as lines of JSON, makes them all at once with the official SDKs, and prints a line for each result."""

import json
import ssl
import sys
import threading
from dataclasses import asdict, dataclass, field
from typing import TypeVar

import anthropic
import boto3
import botocore.client
import botocore.config
import botocore.exceptions
import openai
from google import genai

MODEL = "a-model"
MODEL_ID = "eu.anthropic.claude-opus-5-v1:0"
# Shared, since loading the system's certificates for each client takes longer than its call.
TLS = ssl.create_default_context()
PRINTING = threading.Lock()
# Making a boto3 client is not safe in threads.
MAKING = threading.Lock()


@dataclass
class Call:
    api: str
    url: str
    prompt: str
    retries: int
    timeout: int
    unary: bool


@dataclass
class Result:
    reasoning: str = ""
    text: str = ""
    calls: list[str] = field(default_factory=list)
    finish: str | None = None
    error: str = ""
    status: int = 0
    requestID: str | None = None
    message: str = ""


def compact(arguments: object) -> str:
    return json.dumps(arguments, separators=(",", ":"), ensure_ascii=False)


Client = TypeVar("Client", anthropic.Anthropic, openai.OpenAI)


def configured(client: Client, call: Call) -> Client:
    return client.with_options(max_retries=call.retries, timeout=call.timeout or client.timeout)


def ask_anthropic(call: Call) -> Result:
    http = anthropic.DefaultHttpxClient(verify=TLS)
    messages = configured(anthropic.Anthropic(api_key="dummy", base_url=call.url, http_client=http), call).messages
    request = {"model": MODEL, "max_tokens": 4096, "messages": [{"role": "user", "content": call.prompt}]}
    if call.unary:
        message = messages.create(**request)
    else:
        with messages.stream(**request) as stream:
            message = stream.get_final_message()
    return Result(
        reasoning="".join(block.thinking for block in message.content if block.type == "thinking"),
        text="".join(block.text for block in message.content if block.type == "text"),
        calls=[compact(block.input) for block in message.content if block.type == "tool_use"],
        finish=message.stop_reason,
    )


def openai_client(call: Call) -> openai.OpenAI:
    http = openai.DefaultHttpxClient(verify=TLS)
    return configured(openai.OpenAI(api_key="dummy", base_url=call.url + "/v1", http_client=http), call)


def ask_chat(call: Call) -> Result:
    completions = openai_client(call).chat.completions
    request = {"model": MODEL, "messages": [{"role": "user", "content": call.prompt}]}
    if call.unary:
        completion = completions.create(**request)
    else:
        with completions.stream(**request) as stream:
            completion = stream.until_done().current_completion_snapshot
    message = completion.choices[0].message
    calls = [tool.function.arguments for tool in message.tool_calls or []]
    return Result(text=message.content or "", calls=calls, finish=completion.choices[0].finish_reason)


def ask_responses(call: Call) -> Result:
    responses = openai_client(call).responses
    response = None
    if call.unary:
        response = responses.create(model=MODEL, input=call.prompt)
    else:
        with responses.stream(model=MODEL, input=call.prompt) as stream:
            for event in stream:
                response = getattr(event, "response", response)
    if response is None or response.status == "in_progress":
        return Result()
    if response.status == "failed":
        return Result(error="response.failed", message=response.error.message)
    return Result(
        reasoning="".join(part.text for item in response.output if item.type == "reasoning" for part in item.summary),
        text=response.output_text,
        calls=[item.arguments for item in response.output if item.type == "function_call"],
        finish=response.status,
    )


def ask_gemini(call: Call) -> Result:
    options = genai.types.HttpOptions(
        base_url=call.url,
        timeout=call.timeout * 1000 or None,
        retry_options=genai.types.HttpRetryOptions(attempts=1 + call.retries) if call.retries else None,
        client_args={"verify": TLS},
        async_client_args={"verify": TLS, "ssl": TLS},
    )
    result = Result()
    with genai.Client(api_key="dummy", http_options=options) as client:
        if call.unary:
            chunks = [client.models.generate_content(model=MODEL, contents=call.prompt)]
        else:
            chunks = client.models.generate_content_stream(model=MODEL, contents=call.prompt)
        for candidate in (candidate for chunk in chunks for candidate in chunk.candidates or []):
            result.finish = candidate.finish_reason
            for part in candidate.content.parts:
                if part.function_call:
                    result.calls.append(compact(part.function_call.args))
                elif part.thought:
                    result.reasoning += part.text
                else:
                    result.text += part.text
    return result


def bedrock_client(call: Call) -> botocore.client.BaseClient:
    """Takes the credentials from the environment, and the URL too if the call has none."""
    config = botocore.config.Config(retries={"max_attempts": call.retries})
    with MAKING:
        return boto3.client("bedrock-runtime", endpoint_url=call.url or None, config=config)


def ask_converse(call: Call) -> Result:
    request = {"modelId": MODEL_ID, "messages": [{"role": "user", "content": [{"text": call.prompt}]}]}
    if call.unary:
        response = bedrock_client(call).converse(**request)
        content = response["output"]["message"]["content"]
        calls = [compact(block["toolUse"]["input"]) for block in content if "toolUse" in block]
        text = "".join(block.get("text", "") for block in content)
        return Result(text=text, calls=calls, finish=response["stopReason"])
    result = Result()
    for event in bedrock_client(call).converse_stream(**request)["stream"]:
        match event:
            case {"contentBlockStart": _}:
                result.calls.append("")
            case {"contentBlockDelta": {"delta": {"toolUse": {"input": piece}}}}:
                result.calls[-1] += piece
            case {"contentBlockDelta": {"delta": {"reasoningContent": reasoning}}}:
                result.reasoning += reasoning.get("text", "")
            case {"contentBlockDelta": {"delta": {"text": piece}}}:
                result.text += piece
            case {"messageStop": {"stopReason": reason}}:
                result.finish = reason
            case {"messageStart": _} | {"contentBlockStop": _} | {"metadata": _}:
                pass
            case _:  # as LangChain does
                raise ValueError(f"unsupported event {event}")
    return result


def ask_invoke(call: Call) -> Result:
    messages = [{"role": "user", "content": call.prompt}]
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 4096, "messages": messages})
    if call.unary:
        message = json.load(bedrock_client(call).invoke_model(modelId=MODEL_ID, body=body)["body"])
        calls = [compact(block["input"]) for block in message["content"] if block["type"] == "tool_use"]
        text = "".join(block.get("text", "") for block in message["content"])
        return Result(text=text, calls=calls, finish=message["stop_reason"])
    result = Result()
    for event in bedrock_client(call).invoke_model_with_response_stream(modelId=MODEL_ID, body=body)["body"]:
        match json.loads(event["chunk"]["bytes"]):
            case {"content_block": {"type": "tool_use"}}:
                result.calls.append("")
            case {"delta": {"partial_json": piece}}:
                result.calls[-1] += piece
            case {"delta": {"thinking": piece}}:
                result.reasoning += piece
            case {"delta": {"text": piece}}:
                result.text += piece
            case {"delta": {"stop_reason": reason}}:
                result.finish = reason
    return result


APIS = {
    "anthropic": ask_anthropic,
    "chat": ask_chat,
    "responses": ask_responses,
    "gemini": ask_gemini,
    "converse": ask_converse,
    "invoke": ask_invoke,
}


def failed(error: Exception) -> Result:
    result = Result(error=type(error).__name__, message=str(error))
    if isinstance(error, anthropic.APIStatusError | openai.APIStatusError) and error.status_code != 200:
        result.status, result.requestID = error.status_code, error.request_id
    elif isinstance(error, genai.errors.APIError):
        result.status = error.code
    elif isinstance(error, botocore.exceptions.ClientError):
        metadata = error.response.get("ResponseMetadata", {})
        result.status, result.requestID = metadata.get("HTTPStatusCode", 0), metadata.get("RequestId")
    return result


def answer(call: Call) -> None:
    try:
        result = APIS[call.api](call)
    except Exception as error:
        result = failed(error)
    with PRINTING:
        print(json.dumps({"prompt": call.prompt, **asdict(result)}), flush=True)


if __name__ == "__main__":
    for line in sys.stdin:
        threading.Thread(target=answer, args=[Call(**json.loads(line))], daemon=True).start()
