"""Background work cannot take the supervisor down."""

from functools import partial

import trio

from jaild.supervisor.base.tasks import contained


async def test_a_chore_of_any_kind_that_fails_is_only_logged(caplog):
    await contained(partial(trio.sleep, -1))
    assert "ValueError" in caplog.text
