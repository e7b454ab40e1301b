"""What `jaild toolchain install bash` gives a jail."""


def test_the_usual_tools_work(mcp):
    script = """set -e; echo '{"a": 1}' >f.json; rg -l a .; jq .a f.json; file -b f.json | cut -c1-4
        zip -q z f.json; unzip -p z | xz | xz -d | zstd | zstd -d | bzip2 | bzip2 -d | less
        for tool in bc curl free make patch ps sqlite3 uv uvx wget xxd; do command -v $tool >/dev/null; done"""
    mcp.sh(script).has(stderr="").prints('./f.json\n1\nJSON\n{"a": 1}\n')


def test_git_commits_quietly_under_a_default_identity_that_the_users_own_replaces(mcp):
    commit = "git commit -q --allow-empty -m a && git log -1 --format='%an %ae'"
    mcp.sh(f"git init >/dev/null && {commit}").has(stderr="").prints("sandbox sandbox@localhost\n")
    mcp.sh("git config --global user.name A && git config user.email a@example.org").prints("")
    mcp.sh(commit).prints("A a@example.org\n")


def test_the_american_locale_is_there_beside_the_default(mcp):
    mcp.sh("locale -a | grep -xE 'C.utf8|en_US.utf8'; locale charmap").prints("C.utf8\nen_US.utf8\nUTF-8\n")
    mcp.sh('LC_ALL=en_US.UTF-8 /usr/bin/printf "%\'d" 7654321').has(stderr="").prints("7,654,321")
