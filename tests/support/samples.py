"""Tool output for tests, in the shapes that real tools print."""

import json


def source(functions=40, name="step"):
    return "".join(
        f"def {name}_{n}(value):\n    total = value * {n}\n    return adjust_{name}(total, {n})\n\n"
        for n in range(functions)
    )


def numbered(text, first=1):
    """As `cat -n` prints it."""
    return "\n".join(f"{n:>6}\t{line}" for n, line in enumerate(text.split("\n"), first))


def padded_json(rows=12, name="order"):
    orders = [{"id": n, "name": f"{name} {n}", "price": n + 0.5} for n in range(rows)]
    return json.dumps({"orders": orders}, indent=2)


def build_log(lines=600, name="unit"):
    """A build's report: bulky, mostly progress, and with nothing in it that folds."""
    steps = [f"[{n + 1}/{lines}] compiled {name}_{n}.o in {n % 97} ms" for n in range(lines)]
    steps[lines // 2] = f"error: undefined reference to `parse_{name}'"
    return "\n".join([*steps, "Tests: 41 passed, 1 failed"])
