"""Usage: recipe.py SDK CODE

Runs a recipe from the manual, with one tool. That adds a number to the file "done", and hangs after the one in $HANG.
"""

import os
import sys
import time


def work(n: int) -> str:
    """Does one part of the task."""
    with open("done", "a") as done:
        print(n, file=done)
    if str(n) == os.environ.get("HANG"):
        time.sleep(3600)
    return f'part {n} is <done> & "caf\u00e9"'


def run_tool(_: str, arguments: dict[str, int]) -> str:
    return work(**arguments)


def tools(sdk: str) -> list[object]:
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    if sdk == "anthropic":
        return [{"name": "work", "input_schema": schema}]
    if sdk == "openai":
        return [{"type": "function", "function": {"name": "work", "parameters": schema}}]
    from agents import function_tool

    return [function_tool(work)]


exec(sys.argv[2], {"TASK": "Do all the parts.", "MODEL": "m", "TOOLS": tools(sys.argv[1]), "run_tool": run_tool})
