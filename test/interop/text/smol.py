"""A smolagents CodeAgent, which writes its actions as Python."""

from pathlib import Path

from smolagents import CodeAgent, OpenAIModel, tool


@tool
def write(name: str, text: str) -> int:
    """Writes a file.

    Args:
        name: Its name.
        text: Its content.
    """
    return Path(name).write_text(text)


CodeAgent(tools=[write], model=OpenAIModel("gpt-4o")).run("Write three files.")
