"""Who owns each partition, and who keeps a copy."""

from collections import Counter
from random import Random

import pytest

from cabine.streams import placement


def settle(copies, partitions, standbys, random):
    """Lets one worker at a time restore or drop what it should. Returns how many copies were restored."""
    restored = 0
    for _ in range(50 * len(copies)):
        wanted = {worker: placement.to_keep(worker, copies, partitions, standbys) for worker in copies}
        if wanted == copies:
            return restored
        held_before = set().union(*copies.values())
        worker = random.choice([each for each in copies if wanted[each] != copies[each]])
        restored += len(wanted[worker] - copies[worker])
        copies[worker] = wanted[worker]
        assert set().union(*copies.values()) >= held_before, "a partition's last copy was dropped"
    raise AssertionError(f"it never settles: {copies}")


def is_even(shares):
    sizes = [len(each) for each in shares.values()]
    return max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("seed", range(100))
def test_workers_that_come_and_go_end_with_even_shares_and_one_owner_for_each_partition(seed):
    random = Random(seed)
    partitions = random.choice([1, 2, 3, 8, 12, 32])
    standbys = random.choice([0, 1, 1, 2])
    copies = {"first": set()}
    for number in range(10):
        if len(copies) > 1 and random.random() < 0.3:
            del copies[random.choice(list(copies))]
            if standbys:
                assert sum(map(len, placement.owners(copies).values())) == partitions, "a takeover would have to wait"
        else:
            copies[f"{random.randrange(100)}-{number}"] = set()
        settle(copies, partitions, standbys, random)
        owned = placement.owners(copies)
        assert Counter(each for share in copies.values() for each in share) == dict.fromkeys(
            range(partitions), min(1 + standbys, len(copies))
        )
        assert sorted(each for share in owned.values() for each in share) == list(range(partitions))
        assert all(owned[worker] <= copies[worker] for worker in copies)
        assert is_even(copies)
        assert max(map(len, owned.values())) <= -(-partitions // len(copies)) + 1
        assert placement.owners(dict(reversed(copies.items()))) == owned


def test_a_new_worker_restores_its_share_and_nobody_else_restores_anything():
    copies = {name: set() for name in "abc"}
    settle(copies, 12, 1, Random(1))
    copies["d"] = set()
    assert settle(copies, 12, 1, Random(1)) == 6


def test_every_release_of_this_format_finds_the_same_owners():
    copies = {"a": {0, 1, 2, 3}, "b": {0, 1, 4, 5}, "c": {2, 3, 4, 5}, "d": set()}
    assert placement.owners(copies) == {"a": {0, 3}, "b": {1, 4}, "c": {2, 5}, "d": set()}
