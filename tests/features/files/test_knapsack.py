from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from thinwire.features.files.budget import choose


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), max_size=7), st.integers(0, 150))
def test_a_small_problem_is_solved_exactly(items, capacity):
    subsets = (chosen for size in range(8) for chosen in combinations(items, size))
    fitting = (chosen for chosen in subsets if sum(weight for weight, _ in chosen) <= capacity)

    chosen = choose([weight for weight, _ in items], [value for _, value in items], capacity)

    assert sum(items[n][0] for n in chosen) <= capacity
    assert sum(items[n][1] for n in chosen) == max(sum(v for _, v in each) for each in fitting)


@given(st.lists(st.integers(1, 90_000), max_size=20), st.integers(0, 300_000))
def test_a_large_problem_fits_and_leaves_no_room_unused(weights, capacity):
    chosen = choose(weights, weights, capacity)

    room = capacity - sum(weights[n] for n in chosen)
    assert room >= 0
    assert all(weight > room for n, weight in enumerate(weights) if n not in chosen)
