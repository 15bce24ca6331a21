"""Sign a request for Bedrock again, with the AWS credentials of the user who runs the gateway.

A client's signature covers the gateway's address and the original body, so Bedrock would refuse
it. Whoever gets a new one acts as that user. So it takes all of these:

- The user has asked for it, by `exec` or by the setting `sign_bedrock`.
- The caller has shown the gateway's own token. A team member's is not enough.
- The request came signed for Bedrock, and goes to Bedrock (`bedrock_hosts`).
- The client signed with the same credentials, so that nobody acts as someone else by mistake.
"""

import asyncio
import hashlib
import threading
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from multidict import CIMultiDict
from yarl import URL

from ..store.config.settings import Settings
from ..store.errors import UserError
from .bedrock_hosts import BEDROCK, Scope
from .headers import BODY_HASH, SIGNATURE, without_signature
from .refusal import Refusal

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

_ADVICE = "Sign in to AWS as you would for the AWS CLI, where the gateway runs, and try again."
_OTHER_KEY = (
    "the request was signed with another AWS key than the one that thinwire finds, so it was not"
    " sent. Export the program's keys where thinwire runs, use thinwire.wrap, or turn off"
    " sign_bedrock."
)


class Signer:
    """Holds botocore's credentials, in memory only. botocore is loaded at the first request."""

    def __init__(self, settings: Settings, shares_login: bool = False) -> None:
        """With `shares_login`, the client is known to find its credentials as botocore does."""
        if not settings.token:
            raise UserError(
                "sign_bedrock needs a token: without one, every program on this machine could use"
                " your AWS credentials. Pass --token, or set THINWIRE_TOKEN."
            )
        if find_spec("botocore") is None:
            raise UserError("sign_bedrock needs botocore: pip install 'thinwire[bedrock]'")
        self._credentials: Credentials | None = None
        self._shares_login = shares_login
        self._lock = threading.Lock()

    async def sign(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes, client: Scope
    ) -> CIMultiDict[str]:
        """The headers to send. Raises `Refusal`.

        It runs on a thread, since finding credentials can mean a request or a program.
        """
        return await asyncio.to_thread(self._sign, method, url, headers, body, client)

    def forget(self) -> None:
        """After a refusal. The user may since have signed in again, which botocore won't notice."""
        self._credentials = None

    def _sign(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes, client: Scope
    ) -> CIMultiDict[str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials, signed = self._matching(client, headers), without_signature(headers)
        if BODY_HASH in headers:
            signed[BODY_HASH] = hashlib.sha256(body).hexdigest()
        request = AWSRequest(method, str(url), data=body)
        for name, value in signed.items():
            if name.lower() == "content-type" or name.lower().startswith("x-amz"):
                request.headers[name] = value
        try:
            SigV4Auth(credentials, BEDROCK, client.region).add_auth(request)
        except UnicodeError:
            raise Refusal(400, "a header that has to be signed is not valid UTF-8") from None
        signed.update(
            {name: request.headers[name] for name in SIGNATURE if name in request.headers}
        )
        return signed

    def _matching(self, client: Scope, headers: Mapping[str, str]) -> "ReadOnlyCredentials":
        # Two processes with one login get different temporary keys.
        may_differ = self._shares_login and "x-amz-security-token" in headers
        for _ in range(2):  # the user may have changed keys since they were read
            found = self._current()
            if found.access_key == client.key_id or (may_differ and found.token):
                return found
            self.forget()
        raise Refusal(403, _OTHER_KEY)

    def _current(self) -> "ReadOnlyCredentials":
        from botocore.session import Session

        with self._lock:
            try:
                found = self._credentials = self._credentials or Session().get_credentials()
                if found:
                    return found.get_frozen_credentials()
            except Exception as error:  # its message can quote a file of secrets
                self.forget()
                cause = f"the AWS credentials could not be loaded ({type(error).__name__})"
                raise Refusal(403, f"{cause}. {_ADVICE}") from None
        raise Refusal(403, f"no AWS credentials were found to sign with. {_ADVICE}")
