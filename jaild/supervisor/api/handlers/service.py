"""The service itself: who it takes the caller for, its languages and its policies."""

from jaild import __version__
from jaild.protocol.operations import Identify, ListLanguages, Reload
from jaild.protocol.results import Identity, ListedLanguage
from jaild.supervisor.api.call import Call


async def identify(call: Call, operation: Identify) -> Identity:
    caller, service = call.caller, call.service
    return Identity(caller.tenant, caller.pinned, __version__, service.images.reflinks, bool(service.membership.id))


async def list_languages(call: Call, operation: ListLanguages) -> list[ListedLanguage]:
    await call.service.settings.notice_new_toolchains()
    languages, policy = (
        call.service.settings.languages,
        call.service.settings.config.policy_for(*call.caller.who(operation)),
    )
    listing = []
    for name, each in languages.all.items():
        listed = ListedLanguage(name, each.aliases, name in languages.installed, None, each.packages, each.note)
        listed.version_of, listed.host_packages = each.version_of, name in policy.system.host_packages
        if policy.system.image and not each.on_host:
            listed.available, listed.in_image, listed.version_arguments = False, True, each.image.version
            listed.programs = languages.in_image[name].requires if name in languages.in_image else ()
        listing.append(listed)
    return listing


async def reload(call: Call, operation: Reload) -> None:
    with call.trail.audited("policy_reload"):
        await call.service.settings.reload()
