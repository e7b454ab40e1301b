"""The policies and languages in force. A reload changes nothing for a running jail but its secrets."""

from collections.abc import Callable

import trio

from jaild.errors import JaildError
from jaild.policy import languages, secrets
from jaild.policy.config import Config
from jaild.policy.images import Store
from jaild.protocol.relay import Keyring
from jaild.supervisor.base.bases import Base
from jaild.supervisor.base.tasks import in_thread, log


class Settings:
    def __init__(self, load: Callable[[], Config]) -> None:
        self._load = load
        self.config = load()
        self.host = self.config.host  # fixed until a restart
        self.state_dir = self.config.state_dir  # likewise
        self._stamp = languages.stamp()
        self.languages = languages.Languages(self.config.languages)
        self.config.check_names(self.languages.all)
        self._keyrings = _keyrings(self.config)
        self.store, self.bases = Store(self.config.images), _bases(self.config)
        self.after_reload: list[Callable[[], None]] = []
        self.generation = 0  # whatever was prepared under an earlier one is stale
        self._reading = trio.Lock()  # so that an earlier reading never replaces a later one

    def keyring_for(self, tenant: str, user: str) -> Keyring:
        return self._keyrings[id(self.config.policy_for(tenant, user))]

    async def reload(self) -> None:
        async with self._reading:
            await self._reload()

    async def _reload(self) -> None:
        try:
            config = await in_thread(self._load)
            found = await in_thread(languages.Languages, config.languages)
            config.check_names(found.all)
            keyrings, bases = await in_thread(_keyrings, config), await in_thread(_bases, config)
        except Exception as error:  # of any kind, since after SIGHUP nothing else would catch it
            log.error("reload refused; the old policies stay in force: %s", error)
            code = error.code if isinstance(error, JaildError) else "invalid_config"
            raise JaildError(code, f"The old policies stay in force. {error}") from None
        self.config, self.languages, self._keyrings = config, found, keyrings
        self.store, self.bases = Store(config.images), bases
        self.generation += 1
        for listener in self.after_reload:
            listener()
        log.info("policies reloaded")
        if config.host != self.host:
            log.warning("changes to [host] take effect at the next restart")

    async def notice_new_toolchains(self) -> None:
        if languages.stamp() == self._stamp:
            return
        async with self._reading:
            if (stamp := languages.stamp()) != self._stamp:  # of many calls at once, only the first reads the files
                try:
                    found = await in_thread(languages.Languages, self.config.languages)
                    self.config.check_names(found.all)
                    self.languages = found
                except JaildError as error:
                    log.error("the old language files stay in force: %s", error)
                self._stamp = stamp
                self.generation += 1


def _bases(config: Config) -> dict[str, Base]:
    """By name, the images that the policies use. Each keeps its digest until the next reload."""
    config.check_images()
    names = {each.system.image for each in config.policies()} - {""}
    return {name: Base.named(Store(config.images), name) for name in names}


def _keyrings(config: Config) -> dict[int, Keyring]:
    """By the identity of each policy, even one with no secrets, since its jails may once have had some. Reads files."""
    policies = {id(each): each for each in config.policies()}
    return {key: Keyring(secrets.grants(each.secrets), each.network.certificates()) for key, each in policies.items()}
