"""The service itself: who it takes the caller for, its languages and its policies."""

from jaild import __version__
from jaild.protocol.identity import DEFAULT_USER
from jaild.protocol.operations import Identify, ListLanguages, Reload
from jaild.protocol.results import Identity, ListedLanguage
from jaild.supervisor.api.call import Call


async def identify(call: Call, operation: Identify) -> Identity:
    return Identity(call.caller.tenant, call.caller.pinned, __version__, call.service.images.reflinks)


async def list_languages(call: Call, operation: ListLanguages) -> list[ListedLanguage]:
    await call.service.settings.notice_new_toolchains()
    settings, caller = call.service.settings, call.caller
    languages, policy = settings.languages, settings.config.policy_for(caller.tenant, caller.pinned or DEFAULT_USER)
    return [
        ListedLanguage(
            name,
            each.aliases,
            name in languages.installed,
            None,
            each.packages,
            each.note,
            version_of=each.version_of,
            host_packages=name in policy.system.host_packages,
        )
        for name, each in languages.all.items()
    ]


async def reload(call: Call, operation: Reload) -> None:
    with call.trail.audited("policy_reload"):
        await call.service.settings.reload()
