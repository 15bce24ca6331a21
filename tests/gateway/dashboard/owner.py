"""Read a gateway under test as its owner, since stored text needs a token."""

from pydantic import SecretStr


def as_owner(running):
    """Gives the gateway a token, which its test client then sends. Returns the URL with it."""
    gateway = running.gateway
    gateway.apply(gateway.gate.settings.model_copy(update={"token": SecretStr("owners")}))
    running.client.headers["x-thinwire-token"] = "owners"
    return f"{running.url}/t/owners"
