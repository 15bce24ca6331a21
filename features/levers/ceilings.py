"""Levers whose saving no log can show: the most that each could save, and what trials found."""

from collections.abc import Iterable, Iterator, Sequence

from ...gateway.reports.advice import PricedLever
from ...store.config.saved_lever import THINWIRE
from ...store.config.sources import Config
from ..clients.levers import EFFORT, MODEL, Lever
from ..clients.registry import client_for
from .catalogue import CATALOGUE, CLIENT_LEVERS, find_lever, look_up
from .price.pricer import Pricer, rounded
from .price.traffic import Sample
from .save import Prediction

_NEEDS_A_TRIAL = "it changes what the agent does, which no replay can show"
_CLEARLY_CHEAPER = 0.2  # of a client's bill. Less comes from a few conversations on a dear model.

# A client, the levers that a trial showed to pay together, their saving, and that result in words.
Tried = tuple[str, tuple[str, ...], float, str]


def for_a_trial(sample: Sample, config: Config, pricer: Pricer) -> Iterator[PricedLever]:
    for client in filter(sample.of, CLIENT_LEVERS):
        applied = config.settings.levers.get(client, {})
        for lever in _changing_the_agent(client, pricer):
            yield PricedLever(
                name=lever.name,
                client=client,
                summary=lever.summary,
                state="applied" if lever.name in applied else "needs a trial",
                reason=_NEEDS_A_TRIAL,
                risk=lever.risk,
                needs_naming=True,
                ceiling=rounded(100 * pricer.ceiling_usd(client, lever) / pricer.direct_usd()),
                command=f"thinwire trial --example {client} --arm direct+{lever.name}",
            )


def _changing_the_agent(client: str, pricer: Pricer) -> Iterator[Lever]:
    """The next model and the next effort down from the user's, and those that take no name."""
    levers, least = CLIENT_LEVERS[client], _CLEARLY_CHEAPER * pricer.direct_usd(client)
    models = (look_up(client, f"{MODEL}:{name}") for name in levers.cheaper_models)
    if model := next((m for m in models if pricer.ceiling_usd(client, m) > least), None):
        yield model
    effort = client_for([client]).first_setting(levers.effort_settings) or levers.usual_effort
    if effort not in ("none", "minimal", "low"):
        yield look_up(client, f"{EFFORT}:{'low' if effort == 'medium' else 'medium'}")
    for lever in CATALOGUE[client]:
        if lever.measured_by == "trial" and lever.kind not in (MODEL, EFFORT, "low-effort"):
            yield lever


def proven(
    trials: Iterable[Tried], config: Config
) -> Iterator[tuple[PricedLever, Sequence[Prediction]]]:
    """A result holds only for all the levers that were tried together, so they are one offer."""
    settings = config.settings
    for client, names, saving, result in trials:
        owners = {n: THINWIRE if find_lever(THINWIRE, n) else client for n in names}
        found = [Prediction(o, lever) for n, o in owners.items() if (lever := find_lever(o, n))]
        on = {f"mode:{settings.mode}", *settings.levers.get(client, {})}
        new = [each for each in found if each.lever.name not in on]
        lacks_gateway = THINWIRE in owners.values() and client in settings.direct_clients
        if new and len(found) == len(owners) and not lacks_gateway:
            row = PricedLever(
                name="+".join(each.lever.name for each in new),
                client=client,
                summary=". ".join(each.lever.summary for each in new),
                state="recommended",
                reason=result,
                risk=" ".join(each.lever.risk for each in new),
                needs_naming=True,
                trial_saved=rounded(100 * saving),
            )
            yield row, new
