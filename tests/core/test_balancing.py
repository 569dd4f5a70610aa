from collections import Counter
from itertools import product
from random import Random

import pytest

from refetch.core.balancing import Placement, assign, even_shares


def draw(random, sources, replicas):
    """A few different configs, and owners of whom some are gone or no longer eligible."""
    ids = "abcde"[:replicas]
    configs = [tuple(id for id in ids if random.random() < 0.65) for _ in range(random.randint(1, 5))]
    owners = [None, "gone", *random.choices(ids, k=5)]
    return {f"s{number}": Placement(random.choice(owners), random.choice(configs)) for number in range(sources)}


def cost(placements, owners):
    """The loads, highest first, and the number of leases that change hands."""
    loads = sorted(Counter(owners.values()).values(), reverse=True)
    return loads, sum(placements[name].owner != owner for name, owner in owners.items())


def test_no_assignment_is_more_even_or_as_even_with_fewer_moves():
    for seed in range(600):
        random = Random(seed)
        placements = draw(random, random.randint(0, 7), random.randint(1, 4))
        choices = {name: eligible for name, (_, eligible) in placements.items() if eligible}
        every = (dict(zip(choices, owners, strict=True)) for owners in product(*choices.values()))
        found = assign(placements)
        assert found.keys() == choices.keys(), seed
        assert all(found[name] in choices[name] for name in found), seed
        assert cost(placements, found) == min(cost(placements, owners) for owners in every), seed


def test_moves_made_a_few_at_a_time_add_up_to_the_fewest_and_then_stop():
    for seed in range(60):
        random = Random(seed)
        placements = draw(random, 60, random.randint(2, 5))
        loads, fewest = cost(placements, assign(placements))
        made = 0
        while moves := [(name, to) for name, to in assign(placements).items() if to != placements[name].owner]:
            for name, to in random.sample(moves, random.randint(1, len(moves))):
                placements[name] = placements[name]._replace(owner=to)
                made += 1
            assert made <= fewest, seed
        assert (cost(placements, assign(placements)), made) == ((loads, 0), fewest), seed


@pytest.mark.parametrize(
    ("replicas", "added", "removed", "moved"),
    [("abc", 1, 0, 0), ("abc", 0, 1, 0), ("abc", 0, 2, 1), ("abcd", 0, 0, 15), ("ab", 0, 0, 20)],
)
def test_sixty_sources_on_three_replicas(replicas, added, removed, moved):
    old = {f"s{number}": Placement("abc"[number // 20], tuple(replicas)) for number in range(removed, 60)}
    owners = assign({f"new{number}": Placement(None, tuple(replicas)) for number in range(added)} | old)
    assert sum(owners[name] != owner for name, (owner, _) in old.items()) == moved


def test_even_shares_release_the_fewest_and_hold_while_replicas_move_toward_them():
    for seed in range(300):
        random = Random(seed)
        held = {id: random.randint(0, 6) for id in "abcd"[: random.randint(1, 4)]}
        total = sum(held.values()) + random.randint(0, 3)
        shares, least = even_shares(held, total), total // len(held)
        even = [counts for counts in product((least, least + 1), repeat=len(held)) if sum(counts) == total]
        released = {
            counts: sum(max(0, has - count) for has, count in zip(held.values(), counts, strict=True))
            for counts in even
        }
        assert released[tuple(shares[id] for id in held)] == min(released.values()), seed
        while unsettled := [id for id in held if held[id] != shares[id]]:
            id = random.choice(unsettled)
            held[id] += 1 if held[id] < shares[id] else -1
            assert even_shares(held, total) == shares, seed
