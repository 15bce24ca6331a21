import asyncio

from thinwire.gateway.clock import Clock


async def test_a_real_timer_fires_once_and_replaces_its_namesake():
    clock, fired = Clock(), asyncio.Queue()
    clock.schedule("a", clock.now(), lambda: fired.put("replaced"))
    clock.schedule("a", clock.now(), lambda: fired.put("kept"))
    clock.schedule("b", clock.now() + 3600, lambda: fired.put("later"))
    assert await fired.get() == "kept"
    clock.close()
    assert fired.empty()
