"""Whether this host has the Python stack that this release expects."""

from jaild.admin.doctor.findings import Finding, judge
from jaild.admin.toolchains.install import is_built
from jaild.admin.toolchains.recipe import Toolchains
from jaild.errors import JaildError
from jaild.policy.config import load_config


def assess() -> Finding:
    try:
        languages = Toolchains(load_config().languages)
    except JaildError as error:
        return Finding("python", "skipped", error.message)
    if not languages.recipes["python"].pip:
        return Finding("python", "skipped", f"{languages.files['python']} pins no packages")
    return judge(
        "python",
        is_built(languages, languages.all["python"]),
        "jaild's own stack is built for this host's Python",
        "jaild's own stack (pandas, IPython and the rest) is missing, or was built for another release or Python",
        "Run `sudo jaild toolchain install python`.",
    )
