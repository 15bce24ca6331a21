"""Write reference.md from the docstrings and help texts in the code. `make docs` runs it."""

import ast
import inspect
import json
import re
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import click

ROOT = Path(__file__).parent.parent
PAGE = """\
# Reference

`make docs` generates this page from the code.

## Settings

A setting is a flag, a variable such as `THINWIRE_MODE`, or a line of \
[the config file](start.md#settings).

{settings}

## Commands

`--json` prints JSON, `--yes` skips the question, and `--help` says more. \
`thinwire --version` prints the version. \
Exit status 0 means done, 1 that a check failed, and 2 bad usage or input.

{commands}

## Trace fields

Money is in US dollars. What could not be measured is `null`, never 0.

{trace}

## Totals

These are the fields of `thinwire stats --json`.

{totals}

## Headers

No `x-thinwire-` header goes upstream.

{headers}

## Routes

Each is a `GET` under `/thinwire/api/`. A period is `days`, or `since` and `until` in Unix time. \
The administrator can add `user`. `last` is 50 by default and at most 1,000, `zone` is a name such \
as `Europe/Paris`, and `utc_offset` is in seconds. The start of an ID is enough. An error is \
`{{"error": "…"}}`, with status 400, 401, 403, 404 or 503. \
[Stored text needs a token](../SECURITY.md#who-can-read-what).

{routes}

## Metrics

`/thinwire/metrics` counts from the start of the process. Every series has the label `user`, and \
a user's token sees only their own. After 100 model names, new ones count as `other`.

{metrics}
"""
SHARED_FLAGS = ("--json", "--yes")


def module_with(line):
    """The one module that has a line which starts so. Files can move without an edit here."""
    folders = (file.parent for file in ROOT.glob("*/__init__.py") if file.parent.name != "tests")
    paths = (path for folder in folders for path in folder.rglob("*.py"))
    (path,) = (p for p in paths if re.search(rf"^{line}\b", p.read_text("utf-8"), re.MULTILINE))
    return import_module(".".join(("thinwire", *path.relative_to(ROOT).with_suffix("").parts)))


def class_named(name):
    return getattr(module_with(f"class {name}"), name)


def docstrings(owner):
    """The string that follows each assignment in a class or a module, by the assigned name."""
    tree = ast.parse(inspect.getsource(owner))
    return {
        ast.unparse(getattr(first, "target", None) or first.targets[0]): second.value.value
        for first, second in pairwise(tree.body[0].body if inspect.isclass(owner) else tree.body)
        if isinstance(first, ast.Assign | ast.AnnAssign) and isinstance(second, ast.Expr)
    }


def fields(model):
    """Each field with its description. A field that has none is an error."""
    owners = [owner for owner in model.__mro__ if owner.__module__.startswith("thinwire")]
    found = {name: text for owner in owners for name, text in docstrings(owner).items()}
    found |= {name: field.description for name, field in model.model_computed_fields.items()}
    names = [*model.model_fields, *model.model_computed_fields]
    return [(name, found.get(name)) for name in names]


def table(headings, rows):
    lines = [" | ".join(headings), " | ".join("---" for _ in headings)]
    for name, *cells in rows:
        if not cells[-1]:
            raise ValueError(f"{name} needs a docstring or a help text, for the reference")
        lines.append(" | ".join([f"`{name}`", *(" ".join(cell.split()) for cell in cells)]))
    return "\n".join(f"| {line} |" for line in lines)


def settings():
    model = class_named("Settings")
    for name, text in fields(model):
        default = model.model_fields[name].default
        is_shown = isinstance(default, str | int | float)
        yield name, f"`{json.dumps(default)}`".replace('"', "") if is_shown else "", text


def commands(name, command, summaries):
    """A section for the command, and for each command below it."""
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    context, rows, shared = click.Context(command), [], []
    for option in options:
        if option.opts[0] in SHARED_FLAGS:
            shared.append(f"`{option.opts[0]}`")
        else:
            usage, text = option.get_help_record(context)
            text = re.sub(r"\[[\d<>=]*x[\d<>=]*]", "", text)  # click's note of a number's range
            rows.append((usage.replace("|", r"\|"), text))
    usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
    summary = summaries.get(name) or command.get_short_help_str(200)
    yield f"**`{usage}`** {summary}" + f" It takes {' and '.join(shared)}." * bool(shared)
    if rows:
        yield table(("Flag", "Meaning"), rows)
    children = getattr(command, "commands", {})
    if name == "thinwire audit":  # it has an argument of its own, so it is no click group
        children = module_with("SUBCOMMANDS").SUBCOMMANDS
    for child, below in children.items():
        yield from commands(f"{name} {child}", below, summaries)


def all_commands():
    cli = module_with("COMMANDS")
    summaries = {f"thinwire {name}": text for name, text in cli.COMMANDS.items()}
    for name in cli.COMMANDS:
        yield from commands(f"thinwire {name}", cli.main.get_command(None, name), summaries)


def headers():
    module = module_with("TRACE_HEADER")
    return [(getattr(module, name), text) for name, text in docstrings(module).items()]


def routes():
    for pattern, answer in module_with("_ROUTES")._ROUTES.items():
        path = re.sub(r"\(.*?\)", "KEY", re.sub(r"\(.*?\)", "ID", pattern, count=1))
        yield path.replace("\\", ""), answer.__doc__


def metrics():
    for metric in vars(class_named("Metrics")()).values():
        if hasattr(metric, "labels"):
            (family,) = metric.describe()
            name = family.name + "_total" * (family.type == "counter")
            labels = ", ".join(f"`{label}`" for label in metric._labelnames if label != "user")
            yield name, family.type, labels, family.documentation


def page():
    return PAGE.format(
        settings=table(("Setting", "Default", "Meaning"), settings()),
        commands="\n\n".join(all_commands()),
        trace=table(("Field", "Meaning"), fields(class_named("Trace"))),
        totals=table(("Field", "Meaning"), fields(class_named("Stats"))),
        headers=table(("Header", "Meaning"), headers()),
        routes=table(("Route", "Answer"), routes()),
        metrics=table(("Metric", "Type", "Other labels", "Meaning"), metrics()),
    )


if __name__ == "__main__":
    (ROOT / "docs" / "reference.md").write_text(page(), encoding="utf-8", newline="\n")
