"""Check that an installed thinwire works: its modules, its gateway and its grammars."""

import json
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import thinwire

sys.path.append(str(Path(__file__).parents[1]))
from tests.release.rig import CONFIG, rig_in
from tests.support.programs import EXTENSIONS, program

NEED_AN_EXTRA = (".recording.otel",)


def import_everything():
    for module in pkgutil.walk_packages(thinwire.__path__, "thinwire."):
        if not module.name.endswith(("__main__", *NEED_AN_EXTRA)):
            import_module(module.name)


def pass_a_request(rig):
    padded = json.dumps([{"id": n, "name": f"order {n}"} for n in range(40)], indent=4)
    call = {"type": "tool_use", "id": "call_1", "name": "list_orders", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": padded}
    turns = (("user", "List the orders."), ("assistant", [call]), ("user", [result]))
    messages = [{"role": role, "content": content} for role, content in turns]
    body = {"model": "claude-opus-5-5", "messages": messages}
    reply = json.dumps({"usage": {"input_tokens": 900, "output_tokens": 9}})
    with rig.serving() as gateway:
        answer = gateway.ask("/v1/messages", body, {"x-mock-reply": reply})
        assert (answer.status, answer.text) == (200, reply), answer
        trace = gateway.trace(answer)
        assert trace["bytes_in"] > trace["bytes_out"] == len(rig.received[-1].text), trace
        assert trace["cost_usd"] and not trace["warnings"], trace
        assert gateway.ask("/thinwire/metrics").status == 200


def parse_every_language(rig):
    for extension in EXTENSIONS:
        (rig.folder / f"shop.{extension}").write_text(program(extension, functions=5))
        report = rig.run("optimize", "--mode", "max", "--json", f"shop.{extension}").json
        assert report["tokens_out"] < report["tokens_in"], report


if __name__ == "__main__":
    import_everything()
    with tempfile.TemporaryDirectory() as folder, rig_in(Path(folder)) as rig:
        rig.home.mkdir()
        (rig.home / "config.toml").write_text(CONFIG)
        pass_a_request(rig)
        parse_every_language(rig)
    print(f"thinwire works on Python {sys.version.split()[0]}")
