"""How often callers who have proved nothing can make the front end ask the supervisor."""

import trio

from jaild.frontend.e2b.keys import Keys


class Supervisor:
    def __init__(self, **keys):
        self.keys, self.questions = keys, 0

    def with_notices(self, _):
        return self

    async def sandbox_keys(self):
        self.questions += 1
        answer = dict(self.keys)
        await trio.sleep(0.01)
        return answer


async def test_a_flood_of_wrong_names_shares_its_questions(autojump_clock):
    keys = Keys(supervisor := Supervisor(real="key"))
    async with trio.open_nursery() as nursery:
        for n in range(1000):
            nursery.start_soon(keys.key_of, f"wrong{n}")
            await trio.sleep(0.001)
    assert supervisor.questions <= 6
    assert await keys.key_of("real") == "key"


async def test_a_new_sandbox_is_known_whoever_made_it_and_whenever(autojump_clock):
    keys = Keys(supervisor := Supervisor())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keys.all)
        await trio.sleep(0.005)
        keys.learn("own", "1")
    assert (await keys.all(), supervisor.questions) == ({"own": "1"}, 1)
    supervisor.keys["other"] = "2"
    assert await keys.key_of("other") == "2"


async def test_a_caller_who_leaves_costs_the_others_no_answer(autojump_clock):
    async def impatient():
        with trio.move_on_after(0.245):
            await keys.key_of("new")

    keys = Keys(supervisor := Supervisor())
    await keys.all()
    supervisor.keys["new"] = "key"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(impatient)
        await trio.sleep(0.1)
        assert await keys.key_of("new") == "key"
