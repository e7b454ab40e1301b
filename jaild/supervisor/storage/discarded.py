"""Deletes the files of workspaces that the index has let go of. The index forgets them last, so a crash loses none."""

from jaild.supervisor.storage.images import Images
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.outputs import OutputStore


async def delete_discarded(index: Index, images: Images, outputs: OutputStore, among: list[int]) -> None:
    if numbers := sorted(set(index.discarded()).intersection(among)):
        await images.delete(numbers)
        for number in numbers:
            await outputs.purge(number)
        await index.forget_discarded(numbers)
