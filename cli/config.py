"""`thinwire config`."""

import json
import re

import click

from ..store.config.sources import Config, load_config
from .output import json_option, print_json, print_table

_PATH_TOKEN = re.compile(r"(://[^/\s\"]+(?:/[^\s\"]*?)?/t/)[^/\s\"]+")
_HIDDEN = "**********"  # as pydantic prints a secret


@click.command("config")
@json_option
def command(as_json: bool) -> None:
    """Print each setting with its source: a variable, the config file, or its default."""
    config = load_config()
    if as_json:
        print_json(describe(config))
    else:
        print_settings(config)


def describe(config: Config) -> dict[str, object]:
    places = {"config_file": str(config.home.config), "state_folder": str(config.home.state)}
    settings = {name: {"value": value, "source": source} for name, value, source in _rows(config)}
    return places | {"settings": settings}


def print_settings(config: Config) -> None:
    home = config.home
    absence = "" if home.config.is_file() else " (not there yet)"
    print_table(("", ""), [("config file", f"{home.config}{absence}"), ("state", home.state)])
    click.echo()
    rows = [(name, source, _shown(value)) for name, value, source in _rows(config)]
    print_table(("setting", "source", "value"), rows)


def without_tokens(text: str) -> str:
    """A gateway's URL can hold its token, as /t/TOKEN."""
    return _PATH_TOKEN.sub(rf"\1{_HIDDEN}", text)


def _rows(config: Config) -> list[tuple[str, object, str]]:
    values = json.loads(without_tokens(config.settings.model_dump_json()))
    return [
        (name, sorted(v) if isinstance(v, list) else v, config.sources.get(name, "default"))
        for name, v in values.items()
    ]


def _shown(value: object) -> str:
    if value is None or value in ([], {}):
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
