"""What thinwire knows about a client. A launch is only a description, and writes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from ...gateway.network import Network
from .arguments import has_option, last_value
from .levers import ClientLevers
from .network import NetworkVariables

MCP_NAME = "thinwire"
_ASKING = ("--help", "-h", "--version")


@dataclass(frozen=True, slots=True)
class Invocation:
    """A command as the user gave it."""

    program: tuple[str, ...]  # more than one word under a runner such as npx
    args: tuple[str, ...]
    env: Mapping[str, str]
    cwd: Path
    lever_variables: Mapping[str, str] = field(default_factory=dict)  # that no setting overrides

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or self.env.get("USERPROFILE") or Path.home())

    def variables(self) -> dict[str, "Chosen"]:
        return {name: Chosen(text, f"the variable {name}") for name, text in self.env.items()}


@dataclass(frozen=True, slots=True)
class Chosen:
    """A value from the user's own settings."""

    value: str
    source: str


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One base URL that a client can be given."""

    key: str  # the client's name for it
    provider: str
    suffix: str = ""  # what the client expects after the provider's origin
    own: Chosen | None = None  # where this traffic went without thinwire, if not to the default
    default: str | None = None  # of a provider that has no upstream setting
    is_signed: bool = False  # with AWS credentials, so a gateway has to sign again
    is_guess: bool = False  # the client may have a base URL of its own that thinwire can't see
    rival: str | None = None  # the file and variable which may send this traffic another way


@dataclass(frozen=True, slots=True)
class McpServer:
    command: tuple[str, ...]
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Wiring:
    """What a client is to be connected to."""

    urls: Mapping[str, str]  # by `Endpoint.key`
    scratch: Path  # a private folder that lasts as long as anything can use it
    recall_folder: Path | None = None
    mcp: McpServer | None = None
    token: str | None = None  # for a client that `sends_token`; others find it in their URLs
    is_dry_run: bool = False  # the client may not be started, even to ask it something
    headers: Mapping[str, str] = field(default_factory=dict)  # ASCII, for every request
    status_command: tuple[str, ...] = ()  # for a status line, where the user has none
    origin: str = ""  # of a gateway
    certificate: str = ""  # in PEM, of a gateway that runs detached, which the client must trust


@dataclass(frozen=True, slots=True)
class Changes:
    """How to start a client so that it uses a wiring."""

    args: tuple[str, ...]  # all of them
    env: Mapping[str, str]  # only the variables that change
    files: Mapping[Path, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Probe:
    """How to make a client send one request, from an empty home and with a dummy key."""

    args: tuple[str, ...]
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)  # by path within that home


class Client(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    package: ClassVar[str] = ""  # on npm
    probe: ClassVar[Probe | None] = None
    levers: ClassVar[ClientLevers | None] = None
    losses: ClassVar[tuple[str, ...]] = ()  # what is lost behind a gateway; `doctor` lists them
    main_loss: ClassVar[str] = ""  # the same in one line, for `install`
    is_direct_for_subscribers: ClassVar[bool] = False  # since a gateway saves them little
    reads_recall_folder: ClassVar[bool] = True  # with no change to what the agent sees
    sends_token: ClassVar[bool] = False  # a team's, in a header: its URL is on its command line
    bare_subcommands: ClassVar[frozenset[str]] = frozenset()  # no flag may come before these
    # These call no model from this process, or outlive it, so `install` leaves them alone.
    direct_subcommands: ClassVar[frozenset[str]] = frozenset()
    direct_flags: ClassVar[tuple[str, ...]] = ()
    # These subcommands and flags run the agent on this machine, where no gateway can follow it.
    unrouted_words: ClassVar[tuple[str, ...]] = ()
    unrouted_with_levers: ClassVar[tuple[str, ...]] = ()  # those that take a session's own flags

    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation

    @abstractmethod
    def endpoints(self) -> list[Endpoint]:
        """From the user's own settings alone, never from a project's."""

    @abstractmethod
    def connect(self, wiring: Wiring) -> Changes: ...

    def without_gateway(self, status: tuple[str, ...], folder: Callable[[], Path]) -> Changes:
        """How to start it direct. `folder` makes a private one, for a client that needs it."""
        return Changes(self.invocation.args, {})

    @property
    def subscribes(self) -> bool | None:
        """Whether it is signed in with a subscription. None if its settings leave that open."""
        return None

    @property
    def takes_flags(self) -> bool:
        return self.bare_subcommands.isdisjoint(self.invocation.args[:1])

    @property
    def needs_gateway(self) -> bool:
        args = self.invocation.args
        return (
            self.takes_flags
            and self.direct_subcommands.isdisjoint(args[:1])
            and not has_option(args, *_ASKING, *self.direct_flags)
            and not self.unrouted_word
        )

    @property
    def unrouted_word(self) -> str | None:
        """The argument by which this command would call a model past any gateway."""
        args = self.invocation.args
        found = (w for w in self.unrouted_words if w in args[:1] or has_option(args, w))
        return None if has_option(args, *_ASKING) else next(found, None)

    @property
    def is_unattended(self) -> bool:
        """Whether the arguments make the client run without a person."""
        return False

    @property
    def is_headless(self) -> bool:
        """Whether the user's own arguments make the client run without a terminal."""
        return bool(self.invocation.args) or self.probe is None

    def headless_args(self) -> tuple[str, ...]:
        """For a run without a terminal that, if it can, adds nothing to the user's sessions."""
        return self.probe.args if self.probe and not self.is_headless else self.invocation.args

    @property
    def log_folder(self) -> Path | None:
        """Where it keeps its logs, if `replay` can read them."""
        return None

    def denied_tools(self) -> Mapping[str, str]:
        """The tools that its arguments take off the wire, each with the flag that does."""
        return {}

    def server_names(self, on_the_wire: list[str]) -> list[str]:
        """These MCP servers, as its settings spell them."""
        return on_the_wire

    @property
    def jobs_folder(self) -> Path | None:
        """Where it saves jobs that outlive this command, if this command can make any."""
        return None

    def settings_command(self) -> tuple[str, ...]:
        """Its program, and those of its arguments that say which settings files it reads."""
        return self.invocation.program[:1]

    def before_going_direct(self) -> None:  # noqa: B027 - few clients need it
        """Called before a command that needs no gateway."""

    def has_setting(self, name: str) -> bool:
        """Whether the user or their project has set this flag, variable or key."""
        return has_option(self.invocation.args, name) or name in self.invocation.env

    def setting(self, name: str) -> str | None:
        """The value that the user or their project has given this flag, variable or key."""
        given = self.invocation
        return last_value(given.args, name) if name.startswith("-") else given.env.get(name)

    def first_setting(self, names: Sequence[str]) -> str:
        return next(filter(None, map(self.setting, names)), "")

    def args_after(self, flags: Sequence[str]) -> tuple[str, ...]:
        """Its arguments, after the flags of levers. Instructions in both are joined."""
        return (*flags, *self.invocation.args)

    def knows(self, setting: str) -> bool | None:
        """Whether the installed version has this undocumented setting, if that can be told."""
        return None

    def resume_args(self, session: str | None) -> tuple[str, ...]:
        """The arguments that go on with a session, or with the latest. Empty if none do."""
        return ()

    @property
    def folder(self) -> Path:
        """Where the client will work."""
        return self.invocation.cwd

    def project_choices(self, folder: Path) -> Iterator[tuple[Path, str]]:
        """Each file and key in this folder that sets a base URL, a provider or a credential."""
        return iter(())

    def obstacle(self) -> str | None:
        """Why no request will reach a gateway, with the fix, if the user's settings show it."""
        return None

    def loopback_obstacle(self) -> str | None:
        """Why the client can't reach a gateway on loopback, if the user's settings show it."""
        return None

    def warnings(self) -> Iterator[str]:
        """What a gateway costs this user, by their settings. It is said before every run."""
        return iter(())

    def network(self) -> Network:
        """How it reaches its provider, by the user's own settings and never a project's."""
        return NetworkVariables().read(self.invocation.variables(), self.invocation.cwd)

    def aws_variables(self) -> Mapping[str, str]:
        """With those from the client's settings. A gateway needs them to sign as it does."""
        return {}


def from_variables(
    variables: Mapping[str, Chosen],
    key: str,
    provider: str,
    suffix: str = "",
    default: str | None = None,
) -> Endpoint:
    own = variables.get(key)
    return Endpoint(key, provider, suffix, own if own and own.value else None, default)


def value_of(variables: Mapping[str, Chosen], name: str) -> str:
    return variables[name].value if name in variables else ""


def vertex_origin(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com"
