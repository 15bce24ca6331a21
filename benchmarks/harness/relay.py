"""The least that a gateway on aiohttp can do: read a request, send it on, stream the answer back.

python relay.py PORT UPSTREAM
"""

import sys

import aiohttp
from aiohttp import web

_OF_ONE_HOP = {"host", "connection", "content-length", "transfer-encoding"}


def _onward(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP]


async def application(upstream):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), auto_decompress=False)

    async def relay(request):
        sent = {"data": await request.read(), "headers": _onward(request.headers)}
        async with session.request(request.method, upstream + request.raw_path, **sent) as reply:
            response = web.StreamResponse(status=reply.status, headers=_onward(reply.headers))
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        return response

    app = web.Application(client_max_size=2**30)
    app.router.add_route("*", "/{path:.*}", relay)
    app.on_cleanup.append(lambda _: session.close())
    return app


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    web.run_app(
        application(upstream), host="127.0.0.1", port=int(port), backlog=1024, access_log=None
    )
