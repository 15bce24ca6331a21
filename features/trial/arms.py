"""An arm is one way to run the tasks: a mode, with levers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, get_args

from pydantic import BaseModel

from ...stages.contract import Mode
from ...store.config.saved_lever import SavedLever
from ...store.config.sources import Config
from ...store.errors import UserError
from ..clients.contract import Client
from ..levers.catalogue import CATALOGUE, find_lever

DIRECT = "direct"
ArmMode = Literal["direct", "lossless", "balanced", "max"]
BUILT_IN: tuple[ArmMode, ...] = get_args(ArmMode)


class Arm(BaseModel, frozen=True, extra="forbid"):
    mode: ArmMode = "balanced"
    levers: tuple[str, ...] = ()
    args: tuple[str, ...] = ()  # for what no lever does, such as another model
    env: dict[str, str] = {}
    then: "Arm | None" = None  # takes the task from its start again, if the check fails

    @property
    def tries(self) -> tuple["Arm", ...]:
        return (self, *(self.then.tries if self.then else ()))

    def levers_beyond(self, baseline: "Arm") -> tuple[str, ...]:
        """The levers that make up the whole difference, or none if anything else differs."""
        own, other = (
            (*arm.levers, *([] if arm.mode == DIRECT else [f"mode:{arm.mode}"]))
            for arm in (self, baseline)
        )
        is_alike = (self.args, self.env) == (baseline.args, baseline.env)
        if not is_alike or self.then or baseline.then or not set(other) <= set(own):
            return ()
        return tuple(lever for lever in own if lever not in other)


def choose_arms(names: Sequence[str], defined: Mapping[str, Arm]) -> dict[str, Arm]:
    """The first is the baseline. An arm that would stand alone is compared with `direct`."""
    if len(set(names)) < len(names):
        raise UserError(
            "an arm is named twice. To compare one with itself, define a twin under [arms]."
        )
    names = list(names) or [DIRECT, *(defined or ["balanced"])]
    if len(names) == 1 and names != [DIRECT]:
        names.insert(0, DIRECT)
    return {name: _named(name, defined) for name in names}


def _named(name: str, defined: Mapping[str, Arm]) -> Arm:
    known = {mode: Arm(mode=mode) for mode in BUILT_IN} | dict(defined)
    first, _, rest = name.partition(" then ")
    base, *levers = first.strip().split("+")
    if base not in known:
        raise UserError(
            f'unknown arm "{base}". Choose from {", ".join(known)}, and add levers with +,'
            " as in balanced+core-tools."
        )
    arm = known[base].model_copy(update={"levers": (*known[base].levers, *levers)})
    return arm.model_copy(update={"then": _named(rest, defined)}) if rest else arm


def config_for(arm: Arm, client: Client, config: Config) -> Config:
    """The user's settings with this arm's mode, and its levers in place of the saved ones."""
    levers = {name: _lever(name, client, config) for name in arm.levers}
    changes: dict[str, object] = {
        "mode": Mode.OBSERVE if arm.mode == DIRECT else Mode(arm.mode),
        "levers": {client.name: levers},
        "keep_warm": config.settings.keep_warm and arm.mode != DIRECT,
        "holdout": 0,
        "status_line": False,
        # A ledger that runs shared would repeat one arm's forms in another.
        "url": None,
        "store": None,
    }
    return replace(config, settings=config.settings.model_copy(update=changes))


def _lever(name: str, client: Client, config: Config) -> SavedLever:
    """Without its conditions, since an arm that quietly skipped a lever would measure nothing."""
    saved = config.settings.levers.get(client.name, {})
    if lever := saved.get(name) or find_lever(client.name, name):
        return SavedLever(args=lever.args, env=dict(lever.env))
    names = ", ".join(lever.name for lever in CATALOGUE.get(client.name, ()))
    advice = f"Its levers are {names}." if names else "Give the arm args or env under [arms]."
    raise UserError(f'{client.title} has no lever "{name}". {advice}')
