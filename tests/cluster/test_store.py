"""Damage in the store is told from a store that is away, since only damage may cost a user a checkpoint."""

import random
from contextlib import aclosing

import pytest
import trio

from jaild.cluster.base.credentials import Credentials
from jaild.cluster.store.restic import Damaged, Restic
from jaild.errors import JaildError
from jaild.policy.config import load_config
from tests.cluster.rig.cluster import Cluster

IMAGE = random.Random(1).randbytes(3 << 20)
HARMS = {
    "flipped": lambda store, key: store.damage(key),
    "halved": lambda store, key: store.write(key, (data := store.read(key))[: len(data) // 2]),
    "emptied": lambda store, key: store.write(key, b""),
    "deleted": lambda store, key: store.delete(key),
}
LONG = pytest.mark.long  # restic 0.14 asks for a pack that is short or gone for 44 s


@pytest.fixture(scope="module")
def cluster():
    with Cluster(1, unjoined="a") as running:
        yield running


def outcomes(cluster, folder, pick, harms, use):
    """For each harm, what `use` raises after that was done to one object of a new repository."""

    async def attempt(restic, harm):
        repository = await restic.create("tests")
        snapshot, _ = await restic.save(repository, produce)
        sizes = {key: size for key, size in cluster.store.objects(f"{repository}/").items() if f"/{folder}" in key}
        HARMS[harm](cluster.store, pick(sizes, key=sizes.get))
        with pytest.raises(JaildError) as caught:
            await use(restic, repository, snapshot)
        found[harm] = Damaged if isinstance(caught.value, Damaged) else caught.value.message

    async def attempt_all():
        async with aclosing(Restic(settings.store, Credentials(settings))) as restic, trio.open_nursery() as nursery:
            for harm in harms:
                nursery.start_soon(attempt, restic, harm)

    found, settings = {}, load_config(str(cluster["a"].config)).cluster
    with cluster["a"].machine.inside():
        trio.run(attempt_all)
    return found


async def produce(write):
    await write(IMAGE)
    return True


async def load(restic, repository, snapshot):
    await restic.load(repository, snapshot, lambda _: trio.sleep(0))


async def prune(restic, repository, snapshot):
    await restic.keep_only(repository, [snapshot])


@pytest.mark.parametrize(
    ("folder", "pick"),
    [
        ("config", max),
        ("keys", max),
        pytest.param("index", max, marks=LONG),
        pytest.param("snapshots", max, marks=LONG),
        pytest.param("data", max, marks=LONG, id="the image's pack"),
        pytest.param("data", min, marks=LONG, id="the tree's pack"),
    ],
)
def test_loading_finds_any_harm_to_any_object(cluster, folder, pick):
    assert outcomes(cluster, folder, pick, HARMS, load) == dict.fromkeys(HARMS, Damaged)


@pytest.mark.parametrize(("folder", "pick"), [("data", max), pytest.param("data", min, marks=LONG), ("index", max)])
def test_pruning_finds_what_is_short_or_gone_so_that_no_later_checkpoint_builds_on_it(cluster, folder, pick):
    harms = ("halved", "deleted")
    assert outcomes(cluster, folder, pick, harms, prune) == dict.fromkeys(harms, Damaged)


def test_a_store_that_is_away_is_not_damaged(cluster):
    async def load_without_the_store(*arguments):
        cluster.store.stop()
        await load(*arguments)

    try:
        (outcome,) = outcomes(cluster, "data", max, ["halved"], load_without_the_store).values()
    finally:
        cluster.store.start()
    assert "cannot use the checkpoint store" in outcome
