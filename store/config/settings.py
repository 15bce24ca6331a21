"""Every setting, its default and its limits. `config` reads them from their sources."""

from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from ...pipeline.prices import ModelOverride, PriceList
from ...stages.contract import Mode
from ...stages.tools.calls import OwnTools
from .saved_lever import SavedLever

if TYPE_CHECKING:
    from ...pipeline.options import Options

# How the token starts that is made for one run of a client. It reads only that run's requests.
RUN_TOKEN_PREFIX = "twrun_"
RELAY_TOKEN_PREFIX = f"{RUN_TOKEN_PREFIX}relay-"  # of one in the process list, which reads no text


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL that starts with http:// or https://")
    if parts.query or parts.fragment or parts.username is not None:
        raise ValueError("a base URL has no query, fragment or password")
    return url.rstrip("/")


def _stage_name(name: str) -> str:
    from ...stages.registry import STAGE_NAMES  # `exec` starts its client before the stages load

    if name not in STAGE_NAMES:
        close = get_close_matches(name, STAGE_NAMES, n=1)
        hint = (
            f'did you mean "{close[0]}"?' if close else f"the stages are {', '.join(STAGE_NAMES)}"
        )
        raise ValueError(f'unknown stage "{name}"; {hint}')
    return name


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value()
    if not text or not text.isascii() or not text.isprintable() or set(text) & set(" /?#%"):
        raise ValueError("a token is printable ASCII, without spaces or any of / ? # %")
    return token


def _store_url(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("redis://", "rediss://", "valkey://", "unix://")):
        raise ValueError(
            "expected redis://, rediss://, valkey:// or unix://; leave it out for SQLite"
        )
    return url


def _listed(value: object) -> object:
    """A variable holds a list as names between commas."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


BaseUrl = Annotated[str, AfterValidator(_base_url)]
Token = Annotated[SecretStr, AfterValidator(_token)]
StoreUrl = Annotated[SecretStr, AfterValidator(_store_url)]  # it can hold a password
StageName = Annotated[str, AfterValidator(_stage_name)]
Names = Annotated[frozenset[str], BeforeValidator(_listed)]
ClientName = Literal["claude", "codex", "gemini", "opencode"]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$")]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]

BUDGETS = (
    "budget_usd_per_day", "budget_usd_per_month", "budgets", "default_user_budget",
    "project_budgets",
)  # fmt: skip
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseModel, frozen=True, extra="forbid"):
    """Every setting, checked. `make docs` copies the fields' docstrings to docs/reference.md."""

    host: str = Field(default="127.0.0.1", min_length=1)
    """Where `serve` listens. Off loopback it needs a token."""
    port: int = Field(default=8484, ge=0, le=65535)
    """The port of `serve`."""
    token: Token | None = None
    """The administrator's token. With `url`, your own token for that gateway."""
    users: dict[Label, Token] = {}
    """A table of a team's users, each with a token."""
    allowed_hosts: Names = frozenset()
    """Other names that may stand in `Host` or `Origin`."""
    url: BaseUrl | None = None
    """A team's gateway, which your clients and reports then use in place of this machine's."""

    upstream: BaseUrl | None = None
    """Send everything here, whatever its provider."""
    anthropic_upstream: BaseUrl = "https://api.anthropic.com"
    """Where Anthropic's API is."""
    openai_upstream: BaseUrl = "https://api.openai.com"
    """Where OpenAI's API is."""
    chatgpt_upstream: BaseUrl = "https://chatgpt.com/backend-api/codex"
    """Where Codex's requests go with a ChatGPT login."""
    gemini_upstream: BaseUrl = "https://generativelanguage.googleapis.com"
    """Where Gemini's API is."""
    upstreams: dict[Label, BaseUrl] = {}
    """A table of other hosts, each reached by the path prefix `/u/NAME`."""
    ca_file: UserPath | None = None
    """A PEM file of further authorities to trust."""
    sign_bedrock: bool = False
    """Sign Bedrock's requests again, with this machine's AWS credentials."""
    max_body_mb: int = Field(default=64, gt=0)
    """A larger request, as sent or decompressed, gets a 413."""

    mode: Mode = Mode.BALANCED
    """`observe`, `lossless`, `balanced` or `max`."""
    disabled_stages: Annotated[frozenset[StageName], BeforeValidator(_listed)] = frozenset()
    """Stages to switch off, by name."""
    exempt_tools: Names = frozenset()
    """Tools whose results never change. In lists of tools, `*` and `?` are wildcards."""
    shell_tools: Names = frozenset()
    """Your agent's own tools that run a command."""
    read_tools: Names = frozenset()
    """Your agent's own tools that read a file."""
    recall: Literal["none", "file"] = "none"
    """`file`, if the agent can read this machine's files. `exec` uses `file`."""
    wait_for_cache_seconds: float = Field(default=5, ge=0, le=300)
    """How long a request may wait for another that is writing its prefix. 0 turns it off."""
    split_text: bool = False
    """Let a cache mark go inside a long text, by splitting it in two at a line's end."""
    keep_warm: bool = False
    """Refresh idle Claude caches."""
    keep_warm_usd_per_day: float = Field(default=5, ge=0)
    """The most that one caller's refreshes may cost in a UTC day."""
    holdout: float = Field(default=0, ge=0, le=100)
    """Percent of new conversations to leave alone, for comparison."""
    levers: dict[str, dict[str, SavedLever]] = {}
    """What `tune` and `audit apply` have saved, by client and then by name."""
    models: dict[str, ModelOverride] = {}
    """A table of your own prices and cache rules, by model."""
    aliases: dict[str, str] = {}
    """A table of names, each with the known model that it stands for."""

    budget_usd_per_day: Dollars | None = None
    """The most that all users together may spend in a day."""
    budget_usd_per_month: Dollars | None = None
    """The most that they may spend in a calendar month."""
    budgets: dict[Label, Dollars] = {}
    """A table of the most that each user may spend in a day."""
    default_user_budget: Dollars | None = None
    """The most that a user may spend in a day, if `budgets` does not name them."""
    project_budgets: dict[Annotated[str, Field(min_length=1, max_length=200)], Dollars] = {}
    """A table of the most that each project may spend in a day."""
    project: str | None = Field(default=None, max_length=200)
    """The name that requests are booked to. `exec` uses the repository's folder."""
    direct_clients: Annotated[frozenset[ClientName], BeforeValidator(_listed)] = frozenset()
    """Clients that get their levers and no base URL. `install` chooses them."""
    status_line: bool = True
    """Show `thinwire status` in Claude Code, if you have no status line of your own."""
    client_logs: bool = False
    """Let `stats` and `dashboard` read Claude Code's and Codex's logs. `install` turns it on."""

    otel_endpoint: BaseUrl | None = None
    """Your own OpenTelemetry collector, for OTLP over HTTP."""
    capture: UserPath | None = None
    """A folder to save requests in, for `replay`."""
    store: StoreUrl | None = None
    """A Redis or Valkey URL, for replicas. Without one, the store is SQLite."""
    trace_text: bool = True
    """If false, no diff is shown, and an original is stored only if part was withheld."""
    trace_days: float = Field(default=30, gt=0)
    """How long traces are kept."""
    ledger_days: float = Field(default=30, gt=0)
    """How long idle conversations are kept."""
    max_store_mb: float = Field(default=1024, gt=0)
    """The most that traces and conversations may take together."""
    replay_clock: bool = False
    """For simulations: take the time from `x-replay-seconds`, and fire due timers first."""

    @field_validator("users")
    @classmethod
    def _distinct(cls, users: dict[str, SecretStr], info: ValidationInfo) -> dict[str, SecretStr]:
        tokens = [*users.values(), *filter(None, [info.data.get("token")])]
        if len(set(tokens)) < len(tokens):
            raise ValueError("each user, and the administrator, needs a token of their own")
        return users

    def has_budget(self, user: str | None = None, project: str | None = None) -> bool:
        """Whether any budget limits this user in this project. None stands for any."""
        overall = (self.budget_usd_per_day, self.budget_usd_per_month)
        return (
            overall != (None, None)
            or (self.default_user_budget is not None and user != "")
            or bool(self.budgets if user is None else user in self.budgets)
            or bool(self.project_budgets if project is None else project in self.project_budgets)
        )

    def prices(self) -> PriceList:
        return PriceList(date.today, self.models, self.aliases)

    def options(self, recall_folder: str | Path | None = None) -> "Options":
        from ...pipeline.options import Options  # `exec` starts its client before this loads

        return Options(
            mode=self.mode,
            disabled_stages=self.disabled_stages,
            exempt_tools=self.exempt_tools,
            recall_folder=str(recall_folder) if recall_folder else None,
            keep_warm=self.keep_warm,
            splits_text=self.split_text,
            wait_for_cache_seconds=self.wait_for_cache_seconds,
            keeps_text=self.trace_text,
            holdout=self.holdout,
            own_tools=OwnTools(self.shell_tools, self.read_tools),
            keep_warm_usd_per_day=self.keep_warm_usd_per_day,
            max_body=self.max_body_mb << 20,
        )
