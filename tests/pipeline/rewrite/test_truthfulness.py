"""Whatever a client does to its history, all that the model is shown stands for the original."""

import random
import re
from collections import Counter

import pytest

from tests.support import reader
from tests.support.agent import RECALL_FOLDER, Wire
from tests.support.dialects import PATHS, WITHOUT_IDS, History, Step, outputs_in
from tests.support.samples import build_log, numbered, padded_json, source
from thinwire.pipeline.ledger.losses import MISSING_TURNS
from thinwire.pipeline.ledger.store import MemoryStore
from thinwire.stages.contract import Mode

FILES = [source(30), "import os\n" + source(30), source(30).replace("* 14", "* 41")]
RUNS = [build_log(40), build_log(40).replace("1 failed", "0 failed"), build_log(500), "ok"]
MOVES = {
    "call": 20, "chat": 2, "retry": 1, "fork": 2, "rewind": 2, "interrupt": 2, "drop": 2,
    "trim": 1, "compact": 1, "restart": 1, "pause": 2, "twin job": 1,
}  # fmt: skip
DAY = 86_400


class KeepingStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.recallable = {}

    def commit(self, batch):
        self.recallable |= {o.recall_id: o.text for o in batch.originals if o.withheld}
        return super().commit(batch)


class Client:
    def __init__(self, dialect, ids, seed, mode):
        self.random, self.ids, self.seen = random.Random(seed), ids, Counter()
        self.store = KeepingStore()
        self.options = {"recall_folder": RECALL_FOLDER, "mode": mode}
        self.wire = Wire(self.store, **self.options)
        self.branches = [self.send(History(dialect, [("user", "Begin.")]))]

    def step(self, history):
        choice, text = self.random.choice, self.random.choice(FILES)
        call = choice([
            ("Read", {"file_path": choice(["a.py", "a.py", "b.py"])}, numbered(text)),
            ("Read", {"file_path": "a.py"}, numbered(text)),
            ("Write", {"file_path": "a.py", "content": text}, "ok"),
            ("Bash", {"command": "make test"}, choice(RUNS)),
            ("Bash", {"command": "make test"}, choice(RUNS)),
            ("Bash", {"command": choice(["cat data.json", "curl api"])}, padded_json()),
        ])  # fmt: skip
        ids = {
            "random": f"call_{self.random.getrandbits(96):024x}",
            "counted": f"call_{len(history.steps)}",
            "constant": "call_0",
            "none": "",
        }
        return Step(*call, ids[self.ids])

    def move(self):
        at = self.random.randrange(len(self.branches))
        history, shown = self.branches[at]
        items, after = history.items, 10
        move = self.random.choices(list(MOVES), MOVES.values())[0]
        cut = self.random.randrange(1, len(items) + 1)
        if move == "restart":
            self.wire, now = Wire(self.store, **self.options), self.wire.now
            self.wire.now = now
        elif move in ("fork", "rewind"):
            items = items[:cut]
        elif move == "drop":
            items = items[:cut] + items[cut + 1 :]
        elif move == "trim":
            items = items[:1] + items[cut:]
        elif move == "compact":
            items = [("user", f"Summary {self.wire.now}"), *items[max(cut, len(items) - 3) :]]
        if move == "twin job":
            edited = History(history.dialect, [("user", "Begin.")], f"Job {self.wire.now}")
        elif move == "interrupt":
            edited = history.then(("user", "No, wait."))
        elif move in ("chat", "pause"):
            edited = history.then(("assistant", "Done."), ("user", "Go on."))
            if move == "pause":  # after a turn that names no file, so that none counts as in use
                edited = self.send(edited)[0].then(("assistant", "Yes."), ("user", "Again."))
                after = 2 * DAY
        else:
            edited = History(history.dialect, items, history.system)
            edited = edited if move == "retry" else edited.then(self.step(edited))
        sent = self.send(edited, after)
        if len(self.branches) == 1 and move in ("call", "chat", "retry", "interrupt", "restart"):
            assert sent[1][: len(shown)] == shown or self.may_prune, "an earlier form has changed"
        if move in ("fork", "twin job"):
            self.branches = [*self.branches[-2:], sent]
        else:
            self.branches[at] = sent

    def send(self, history, after=10):
        outcome = self.wire.send(history, after)
        # Without ids, a trimmed history can look like an unseen sequel to another job's opening.
        assert set(outcome.trace.warnings) <= (set() if self.ids == "random" else {MISSING_TURNS})
        self.may_prune = outcome.trace.pruned_results > 0
        shown = outputs_in(outcome.body)
        self.check(history, shown)
        return history, shown

    def check(self, history, shown):
        above = []
        for step, text in zip(history.steps, shown, strict=True):
            target = reader.target_of(text, above) if reader.is_reference(text) else None
            if target is not None and above[target][2].startswith("[Shortened"):
                assert text.startswith("[Identical") and history.steps[target].output == step.output
            elif marker := re.match(r"\[(Shortened|Old output)[^\]]*/(\w+)\.txt\]", text):
                assert self.store.recallable[marker[2]] == step.output
                assert marker[1] == "Shortened" or step is not history.items[-1], "pruned at once"
                self.seen[marker[1]] += 1
            elif step.arguments != {"command": "curl api"}:  # which may be folded as JSON
                assert reader.expand(text, above) == reader.numbered_lines(step.output)
                self.seen[text[:6]] += 1
            label = step.arguments.get("command") or f"{step.tool} {step.arguments['file_path']}"
            above.append((label, step.arguments.get("content"), text))


@pytest.mark.parametrize(
    ("dialect", "ids"),
    [(dialect, ids) for dialect in PATHS for ids in ("random", "counted")]
    + [(dialect, "none") for dialect in WITHOUT_IDS]
    + [("anthropic", "constant")],
)
def test_every_form_stands_for_its_original(dialect, ids):
    # Ollama trims histories itself, and so gets no references or prunings.
    unseen = set() if dialect == "ollama" else {"[Ident", "[Lines", "Old output"}
    for seed in range(20):
        mode = Mode.BALANCED if seed % 3 else Mode.MAX
        client = Client(dialect, ids, f"{dialect} {ids} {seed}", mode)
        for _ in range(50):
            client.move()
        unseen -= set(client.seen)
        if seed >= 3 and not unseen:
            break
    assert not unseen
