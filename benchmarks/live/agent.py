"""An agent for a model that is too small to choose its tools: agent.py QUESTION CHOICES COMMAND...

It runs each command in turn, and the model comments on each result. Then the model picks one of
the choices, which goes into answer.txt. Each reply's counts are printed as the server gave them.
"""

import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
BASH = {"name": "bash", "description": "Run a shell command.", "parameters": PARAMETERS}


def ask(messages: list[dict], **options: object) -> str:
    tools = {"tools": [{"type": "function", "function": BASH}], "tool_choice": "none"}
    body = {"model": "small", "messages": messages, "max_tokens": 16} | tools | options
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps(body).encode(),
        {"content-type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        reply = json.load(response)
    text, timings = reply["choices"][0]["message"]["content"], reply["timings"]
    cached, prompt = timings["cache_n"], timings["cache_n"] + timings["prompt_n"]
    print(json.dumps({"prompt": prompt, "cached": cached, "text": text}), flush=True)
    return text


def main(question: str, choices: str, *commands: str) -> None:
    messages, comment = [{"role": "user", "content": question}], ""
    for number, command in enumerate(commands):
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": comment, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": subprocess.getoutput(command)},
        ]
        comment = ask(messages)
    messages += [
        {"role": "assistant", "content": comment},
        {"role": "user", "content": f"{question} Answer with one of: {choices}."},
    ]
    schema = {"schema": {"enum": choices.split(", ")}}
    answer = ask(messages, response_format={"type": "json_schema", "json_schema": schema})
    Path("answer.txt").write_text(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
