"""Deletes the files that the index has let go of. The index forgets them last, so a crash loses none."""

from jaild.supervisor.storage.images import Images
from jaild.supervisor.storage.index import Index
from jaild.supervisor.storage.outputs import OutputStore


async def delete_discarded(index: Index, images: Images, outputs: OutputStore, among: list[int]) -> None:
    """Only the images `among` those numbers, since others may be reserved by work that is still going on."""
    numbers, workspaces = sorted(set(index.discarded()).intersection(among)), index.discarded_output()
    if numbers or workspaces:
        await images.delete(numbers)
        for workspace in workspaces:
            await outputs.purge(workspace)
        await index.forget_discarded(numbers, workspaces)
