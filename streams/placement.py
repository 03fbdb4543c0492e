"""Which worker owns each partition, and which keep a copy of it, given the copies that each has now.

Every worker works this out for itself, from the same list of the group's members. A partition goes only to a worker
whose copy is current, so a takeover never waits for a restore. A worker that lacks a copy which it should have
restores it in the background, and then joins the group again.
"""

from collections.abc import Mapping, Set

# By worker: the partitions.
type Holdings = Mapping[str, Set[int]]


def owners(copies: Holdings) -> dict[str, set[int]]:
    """Shares out, as evenly as their copies allow, the partitions that some worker has.

    Two workers that disagreed about this would both own a partition. So it depends on no setting, and only a new
    format may change its result.
    """
    workers = sorted(copies)
    owned: dict[str, set[int]] = {worker: set() for worker in workers}
    holders = {number: [each for each in workers if number in copies[each]] for number in set().union(*copies.values())}
    for number in sorted(holders):
        # A busy holder may take it if it can pass one of its own on. By worker: what it would get, and from whom.
        gets: dict[str, tuple[int, str | None]] = dict.fromkeys(holders[number], (number, None))
        reached = list(gets)
        for giver in reached:
            for passed in sorted(owned[giver]):
                for taker in (each for each in holders[passed] if each not in gets):
                    gets[taker] = passed, giver
                    reached.append(taker)
        last: str | None = min(reached, key=lambda each: len(owned[each]))
        while last is not None:
            passed, source = gets[last]
            owned[last].add(passed)
            if source is not None:
                owned[source].remove(passed)
            last = source
    return owned


def keepers(copies: Holdings, partitions: int, standbys: int) -> dict[str, set[int]]:
    """The copies that each worker should have: an even share, of which it has as many as possible already."""
    kept = {worker: set(copies[worker]) for worker in sorted(copies)}
    wanted = min(1 + standbys, len(kept))

    def load(worker: str) -> int:
        return len(kept[worker])

    for number in range(partitions):
        holders = [each for each in kept if number in kept[each]]
        for worker in sorted(holders, key=load)[wanted:]:
            kept[worker].remove(number)
        for worker in sorted((each for each in kept if each not in holders), key=load)[: max(0, wanted - len(holders))]:
            kept[worker].add(number)
    while load(fullest := max(kept, key=load)) > load(emptiest := min(kept, key=load)) + 1:
        movable = kept[fullest] - kept[emptiest]
        moved = min(movable & copies[emptiest] or movable - copies[fullest] or movable)
        kept[fullest].remove(moved)
        kept[emptiest].add(moved)
    return kept


def to_keep(worker: str, copies: Holdings, partitions: int, standbys: int) -> set[int]:
    """A worker's share of the copies, and any other that it has and that the worker who should does not have yet."""
    planned = keepers(copies, partitions, standbys)
    not_yet_copied = set().union(*(planned[each] - copies[each] for each in planned))
    return planned[worker] | (not_yet_copied & copies[worker])
