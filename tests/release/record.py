"""Write the archives in `stores/`. Run it only with that release installed, from the repository:

git worktree add ../release ea83bf1
python -m venv ../release/.venv && ../release/.venv/bin/pip install ../release
../release/.venv/bin/python -m tests.release.record
"""

import json
import re
import shutil
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import conversations as played
from .rig import CONFIG, HERE, rig_in

# A marker names the recall folder, so this path is in the stores.
FOLDER = Path(tempfile.gettempdir(), "thinwire-release")
RUNS = (
    (played.in_observe, "--mode observe"),
    (played.held_out, "--holdout 100"),
    (played.in_max, "--mode max --recall file"),
    (played.in_balanced, "--mode balanced --capture capture"),
)


class Player:
    def __init__(self, rig):
        self.rig, self.gateway = rig, None
        self.kept, self.traces, self.suspension = [], [], None

    def __call__(self, conversation, *steps, pause=10):
        self._send(conversation, pause)
        for step in steps:
            self._send(conversation.call(*step), 10)
        return conversation

    def _send(self, conversation, pause):
        request = conversation.request(pause)
        self.traces.append(self.gateway.trace(self.gateway.send(request)))
        assert not self.traces[-1]["warnings"], self.traces[-1]["warnings"]
        conversation.last = request, self.rig.received[-1], self.traces[-1]

    def keep(self, conversation, *signs):
        """Each sign is something that the conversation is there to hold."""
        _, sent, trace = conversation.last
        changes = self._changes(trace)
        forms = [change["after"] for change in changes if change["sent"]]
        facts = {
            "observed": trace["observed"],
            "fallback": trace["fallbacks"],
            "holdout": trace["group"] == "holdout",
            "chained": forms and "previous `Read" in forms[-1] and "unchanged]" in forms[-2],
        }
        for sign in signs:
            in_body = not sign.isalpha() and sign in sent.text
            is_there = facts.get(sign) or sign in trace["saved_by_stage"] or in_body
            assert is_there, (conversation.name, sign)
        self.kept.append((conversation, changes))

    def _changes(self, trace):
        route = f"traces/{trace['id']}/changes"
        found = (self.gateway.api(f"{route}/{c['key']}").json for c in self.gateway.api(route).json)
        return [{name: c[name] for name in ("key", "sent", "before", "after")} for c in found]

    def be_refused(self):
        """A trace with a suspension, of a model that no other conversation uses."""
        request = played.Conversation("refused", model="claude-sonnet-5-5").request()
        error = {"error": {"message": "thinking is bound to a different conversation"}}
        request["headers"] |= {"x-mock-status": "400", "x-mock-reply": json.dumps(error)}
        self.traces.append(self.gateway.trace(self.gateway.send(request)))
        assert self.traces[-1]["suspension"]


def expected_of(conversation, changes):
    request, sent, trace = conversation.last
    later = [
        conversation.call(*played.read("next", played.source("next", 3))).request(),
        conversation.chat().request(),
    ]
    withheld = re.findall(r"(?:with id |/recall/shared/)([0-9a-f]{12})", sent.text)
    originals = {change["key"][:12]: change["before"] for change in changes}
    return {
        "name": conversation.name,
        "history": conversation.key,
        "last": request,
        "sent": sent.json,
        "beta": sent.headers.get("anthropic-beta", ""),
        "trace": trace,
        "changes": changes,
        "withheld": {recall_id: originals[recall_id] for recall_id in withheld},
        "later": later,
    }


def write_files(rig):
    """A capture, a frozen corpus and a baseline."""
    for path in list((rig.folder / "capture").iterdir()):
        if not re.search(r"greenhouse: (anthropic|openai-responses)\.", path.read_text()):
            path.unlink()
    (rig.folder / "beds.json").write_text(played.rows("thyme"))
    assert rig.run("corpus", "freeze", "capture", "beds.json", "--to", "corpus").status == 0
    assert rig.run("replay", "corpus", "--save-baseline", "baseline.json").status == 0


def write_store(name):
    shutil.rmtree(FOLDER, ignore_errors=True)
    with rig_in(FOLDER) as rig:
        rig.home.mkdir()
        (rig.home / "config.toml").write_text(CONFIG)
        with ExitStack() as stack:
            if name == "redis":
                stack.enter_context(rig.redis())
            play = Player(rig)
            for run, flags in RUNS:
                with rig.serving(*flags.split()) as play.gateway:
                    run(play)
                    if run is played.in_balanced:
                        play.be_refused()
            text = played.log("east", 400)
            shortened = rig.run("optimize", "--language", "log", stdin=text).text
            expected = {
                "conversations": [expected_of(*kept) for kept in play.kept],
                "traces": [trace["id"] for trace in play.traces],
                "refused": play.traces[-1],
                "stats": rig.run("stats", "--json").json,
                "optimized": {re.search(r"recall ([0-9a-f]{12})", shortened)[1]: text},
            }
            write_files(rig)
        (FOLDER / "expected.json").write_text(json.dumps(expected))
        names = ["expected.json", "home"]
        names += ["dump.rdb"] if name == "redis" else ["capture", "corpus", "baseline.json"]
        with tarfile.open(HERE / "stores" / f"{name}.tar.xz", "w:xz", preset=9) as archive:
            for member in names:
                archive.add(FOLDER / member, member)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    write_store("sqlite")
    write_store("redis")
