"""All that a caller with no valid token can make the supervisor do.

Only the supervisor can tell a new token from a wrong one, so a plain limit on asking would let a flood shut new users
out. Instead, all who are waiting share one question, and only questions that come to nothing are paced.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from jaild.client import Client
from jaild.errors import JaildError
from jaild.protocol.operations import MAX_TOKENS

BURST, PER_SECOND = 10, 10  # rounds that are in vain


@dataclass
class _Question:
    token: str | None
    answered: trio.Event = field(default_factory=trio.Event)
    answer: bool | JaildError = False


class Sieve:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._ask, self._asked = trio.open_memory_channel[_Question](MAX_TOKENS)
        self._next_round = -math.inf
        self._last_round: dict[str | None, bool | JaildError] = {}

    async def passes(self, token: str | None) -> bool:
        """Whether the token is valid. Raises if the supervisor does not answer, which is all that None asks."""
        if trio.current_time() < self._next_round and token in self._last_round:
            answer = self._last_round[token]
        else:
            await self._ask.send(question := _Question(token))
            await question.answered.wait()
            answer = question.answer
        if isinstance(answer, JaildError):
            raise JaildError(answer.code, answer.message)
        return answer

    async def run(self) -> None:
        async for first in self._asked:
            await trio.sleep_until(self._next_round)
            questions = [first]
            with suppress(trio.WouldBlock):
                while len(questions) < MAX_TOKENS:
                    questions.append(self._asked.receive_nowait())
            self._last_round = await self._round(list({each.token for each in questions if each.token}))
            for each in questions:
                each.answer = self._last_round[each.token]
                each.answered.set()
            if not all(each.answer is True for each in questions):
                self._next_round = max(self._next_round, trio.current_time() - BURST / PER_SECOND) + 1 / PER_SECOND

    async def _round(self, tokens: list[str]) -> dict[str | None, bool | JaildError]:
        try:
            valid = await self._client.check_tokens(tokens)
        except JaildError as error:
            return dict.fromkeys([None, *tokens], error)
        if not all(valid):
            with suppress(JaildError):  # its refusal puts the attempt in the audit log and the metrics
                await self._client.with_token(tokens[valid.index(False)]).identify()
        return {None: False, **dict(zip(tokens, valid, strict=True))}
