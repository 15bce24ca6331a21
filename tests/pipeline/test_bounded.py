from thinwire.pipeline.bounded import Bounded


def test_it_forgets_what_was_used_longest_ago_and_always_keeps_the_latest():
    evicted = []
    cache = Bounded(10, lambda key, _: evicted.append(key))
    for key in "abc":
        cache.put(key, key.upper(), 3)
    assert cache.get("a") == "A"
    cache.put("c", "C", 5)
    assert evicted == ["b"]
    cache.put("d", "D", 99)
    assert (evicted, cache.get("d"), len(cache)) == (["b", "a", "c"], "D", 1)
