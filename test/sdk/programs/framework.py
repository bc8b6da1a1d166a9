"""Usage: framework.py FRAMEWORK MODEL...

Has an agent framework, at its defaults, do a task with each model, streamed and not. The base URLs come from the
environment. Prints a line of JSON for each task: the answer, the text that was streamed, and the tool's calls.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterable, Callable

Tool = Callable[[str], str]
Show = Callable[[str], None]


async def openai_agents(model: str, prompt: str, tool: Tool, show: Show | None) -> str:
    from agents import Agent, Runner, function_tool

    agent = Agent(name="agent", model=model, tools=[function_tool(tool)])
    if not show:
        return (await Runner.run(agent, prompt)).final_output
    run = Runner.run_streamed(agent, prompt)
    async for event in run.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            show(event.data.delta)
    return run.final_output


async def pydantic_ai(model: str, prompt: str, tool: Tool, show: Show | None) -> str:
    from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

    async def watch(_: object, events: AsyncIterable[object]) -> None:
        async for event in events:
            match event:
                case (
                    PartStartEvent(part=TextPart(content=text))
                    | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                ):
                    show(text)

    return (await Agent(model, tools=[tool]).run(prompt, event_stream_handler=show and watch)).output


async def langchain(model: str, prompt: str, tool: Tool, show: Show | None) -> str:
    from langchain.agents import create_agent

    agent = create_agent(model, tools=[tool])
    request = {"messages": [{"role": "user", "content": prompt}]}
    if not show:
        return (await agent.ainvoke(request))["messages"][-1].text
    async for mode, item in agent.astream(request, stream_mode=["messages", "values"]):
        if mode == "values":
            last = item["messages"][-1]
        elif item[1]["langgraph_node"] == "model":
            show(item[0].text)
    return last.text


FRAMEWORKS = {"openai-agents": openai_agents, "pydantic-ai": pydantic_ai, "langchain": langchain}


async def task(framework: str, model: str, streamed: bool) -> None:
    shown: list[str] = []
    written: list[str] = []

    def write(path: str) -> str:
        """Writes a file."""
        written.append(path)
        return "written"

    prompt = f"{framework} {model} {'streamed' if streamed else 'whole'}"
    answer = await FRAMEWORKS[framework](model, prompt, write, shown.append if streamed else None)
    print(json.dumps({"prompt": prompt, "answer": answer, "shown": "".join(shown), "written": written}))


async def main(framework: str, *models: str) -> None:
    await asyncio.gather(*(task(framework, model, streamed) for model in models for streamed in (True, False)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
