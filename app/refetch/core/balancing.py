"""Dividing leases evenly between replicas, while moving as few of them as possible."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple


class Placement(NamedTuple):
    """Where a source's lease is, and where it may be."""

    owner: str | None
    eligible: tuple[str, ...]  # The running replicas that can poll the source.


class _Group(NamedTuple):
    """Sources that are interchangeable: they have one placement, and are so far assigned to one replica."""

    placement: Placement
    assigned: str


class _Chain(NamedTuple):
    """Handovers that take a source from one replica and give one to another. Those between keep their loads."""

    first_load: int  # How many sources the replica at its start has.
    moves: int  # The leases that it takes from their owners, less those that it gives back to them.
    handovers: tuple[tuple[_Group, str], ...]


def assign(placements: Mapping[str, Placement]) -> dict[str, str]:
    """The replica for each source that has an eligible one.

    The loads are as even as eligibility allows. Of all such assignments, this takes the fewest leases from their
    owners. So it changes nothing once it has been carried out, and carrying out a part of it wastes no move.

    This is a minimum-cost flow, which is solved by applying the best chain of handovers until none helps.
    """
    load = {replica: 0 for _, eligible in placements.values() for replica in eligible}
    groups = defaultdict[_Group, list[str]](list)
    # Sources that can stay with their owners are counted first, so that the others fill the gaps.
    for name, (owner, eligible) in sorted(placements.items(), key=lambda item: item[1].owner not in item[1].eligible):
        if eligible:
            replica = owner if owner in eligible else min(eligible, key=load.__getitem__)
            groups[_Group(placements[name], replica)].append(name)
            load[replica] += 1
    while handovers := _best_handovers([group for group, names in groups.items() if names], load):
        for group, replica in handovers:
            groups[_Group(group.placement, replica)].append(groups[group].pop())
            load[group.assigned] -= 1
            load[replica] += 1
    return {name: group.assigned for group, names in groups.items() for name in names}


def _best_handovers(groups: Collection[_Group], load: Mapping[str, int]) -> tuple[tuple[_Group, str], ...]:
    """The chain that evens the loads most, or else one that saves a move and leaves them as even. Empty if none does.

    The Bellman-Ford algorithm finds, for each replica, the cheapest chain from the busiest replica that can reach it.
    """
    chains = {replica: _Chain(count, 0, ()) for replica, count in load.items()}
    improved = True
    while improved:
        improved = False
        for group in groups:
            (owner, eligible), (first_load, moves, handovers) = group.placement, chains[group.assigned]
            for replica in eligible:
                then = moves + (group.assigned == owner) - (replica == owner)
                if (first_load, -then) > (chains[replica].first_load, -chains[replica].moves):
                    chains[replica], improved = _Chain(first_load, then, (*handovers, (group, replica))), True

    def gain(replica: str) -> tuple[int, int]:
        # A difference of 1 between the two ends would only be swapped, so it counts as no gain.
        return chains[replica].first_load - load[replica] - 1, -chains[replica].moves

    best = max(chains, key=gain, default=None)
    return chains[best].handovers if best is not None and gain(best) > (0, 0) else ()


def even_shares(held: Mapping[str, int], total: int) -> dict[str, int]:
    """How many of `total` leases each replica should hold, when any replica can hold any of them.

    The remainder goes first to those that hold an extra lease already. Ties go by id and not by count, so that the
    shares stay the same while the replicas move toward them, each in its own time.
    """
    share, remainder = divmod(total, len(held))
    ranked = sorted(held, key=lambda replica: (held[replica] <= share, replica))
    return {replica: share + (rank < remainder) for rank, replica in enumerate(ranked)}
