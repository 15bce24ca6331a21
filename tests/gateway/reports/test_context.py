"""A context's split by tool and by file, from requests through a real gateway."""

from tests.support.conversation import Conversation
from thinwire.gateway.reports import context
from thinwire.pipeline.tokens import BYTES_PER_TOKEN


def text(tokens, letter="a"):
    return letter * tokens * BYTES_PER_TOKEN


def split(gateway, trace, by):
    """Each request's tokens by name, in the order of the requests."""
    found = context.by_turn(gateway.gateway.storage, "", trace.conversation)[by]
    rows = (zip(found["names"], tokens, strict=True) for tokens in found["tokens"].values())
    return [{name: count for name, count in row if count} for row in rows]


async def test_each_request_counts_its_own_branch_even_between_two_gateways(start_gateway):
    one, other = await start_gateway(), await start_gateway()
    talk = Conversation().read("a.py", text(100))
    await one.send(talk)
    rewound = talk.fork()
    await one.send(talk.run("cd src && sed -n 1,9p b.py", text(20)).read("b.py", text(30)))
    await other.send(talk.read("a.py", text(5)))
    await one.send(rewound.call("Grep", {"path": "src"}, text(7), call_id="other"))
    trace = await one.send(talk.run("KEY=secret pytest -q", text(50)))

    assert split(one, trace, "files") == [
        {"a.py": 100},
        {"a.py": 100, "b.py": 30},
        {"a.py": 105, "b.py": 30},
        {"a.py": 100},
        {"a.py": 105, "b.py": 30},
    ]
    tools = {"Read": 135, "Bash: pytest": 50, "Bash: sed": 20}
    assert split(one, trace, "tools")[-2:] == [{"Read": 100, "Grep": 7}, tools]
    assert context.of_request(one.gateway.storage, trace)["tools"] == tools
    assert "a.py" not in trace.model_dump_json()


async def test_with_text_switched_off_only_tools_are_named(start_gateway):
    gateway = await start_gateway(trace_text=False)

    trace = await gateway.send(Conversation().read("a.py", text(9)).run("make", text(3)))

    assert split(gateway, trace, "files") == [{}]
    assert split(gateway, trace, "tools") == [{"Read": 9, "Bash": 3}]
