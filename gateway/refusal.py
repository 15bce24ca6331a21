"""An error with which thinwire answers a request itself. The library has it without aiohttp."""


class Refusal(Exception):
    """The request is not sent on, and its caller gets this status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
