"""apt needs more than its hosts: an image that has it, and leave to write there."""

from jaild.admin.images.bootstrap import bootstrap
from jaild.admin.images.budget import DEFAULT_MAX_SIZE
from jaild.admin.images.store import Shelf
from jaild.admin.images.tree import Apt
from jaild.admin.registries.policy_file import Changes, PolicyFile
from jaild.errors import JaildError

DEFAULT_IMAGE = "system"


def prepare(file: PolicyFile) -> tuple[Apt, Changes]:
    """Bootstraps an image if the policy names none, and the store has none from an earlier run."""
    system, config = file.policy.system, file.config()
    shelf = Shelf(config)
    name = system.image or DEFAULT_IMAGE
    changes: Changes = {} if system.image else {("system", "image"): name}
    changes |= {} if system.writable else {("system", "writable"): True}
    if not system.image and not shelf.digest_of(name):
        bootstrap(config, name, [], False, DEFAULT_MAX_SIZE)
    if not (apt := shelf.apt(shelf.require(name))):
        raise JaildError(
            "invalid_config",
            f"The image {name} has no apt. Make one with `jaild image bootstrap NAME`, and name it in system.image.",
        )
    return apt, changes
