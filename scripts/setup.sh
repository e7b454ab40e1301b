# Sourced by scripts/jaild and scripts/test, with $root set to the checkout. Writes only to stderr.
#
# The environment holds dependencies alone, so every checkout with the same pins shares one. It lives under
# /opt and is built from /usr/bin/python3 because the front end must still read it after it gives up root.

pins=$(cat "$root/scripts/constraints.txt" "$root/scripts/setup.sh" | cksum)
venv=/opt/jaild/environments/${pins%% *}

fail() {
    echo "jaild: $*" >&2
    exit 125
}

# quietly COMMAND...: add its output to the log, and show the end of that if it fails.
quietly() {
    log=/var/log/jaild-setup.log
    (umask 077 && echo "$(date -u +%FT%TZ) $*" >>"$log")
    first=$(($(wc -l <"$log") + 1))
    "$@" >>"$log" 2>&1 && return
    echo "jaild: $1 failed:"
    tail -n "+$first" "$log" | tail -n 12 | sed 's/^/    /'
    fail "the log is $log. Mend the cause, and run this again"
}

# apt_install PACKAGE...: install those that are missing.
apt_install() {
    missing=
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "jaild: installing$missing"
    (quietly apt-get -q -o DPkg::Lock::Timeout=600 update) >/dev/null 2>&1 ||
        echo "jaild: apt-get update failed; trying the lists at hand"
    export DEBIAN_FRONTEND=noninteractive
    # shellcheck disable=SC2086
    quietly apt-get -q -y -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 --no-install-recommends install $missing
}

# pip_install GROUP: install the dependencies that pyproject.toml lists, for "run" or for an extra.
pip_install() {
    echo "jaild: installing Python packages ($1) into $venv"
    "$venv/bin/python" -I -c '
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
print(*project["optional-dependencies"].get(sys.argv[2], project["dependencies"]), sep="\n")
' "$root/pyproject.toml" "$1" >"$venv/$1.txt"
    quietly "$venv/bin/python" -I -m pip install --use-pep517 -c "$root/scripts/constraints.txt" -r "$venv/$1.txt"
}

# once NAME: run the function set_up_NAME unless it has already succeeded for these pins.
once() {
    [ ! -e "$venv/$1.ready" ] || return 0
    [ "$(id -u)" = 0 ] || fail "the first run installs packages, so it needs root: run it with sudo"
    command -v apt-get >/dev/null || fail "automatic set-up needs Debian or Ubuntu; elsewhere, see docs/install.md"
    (
        umask 022
        mkdir -p "$venv"
        exec 9>"$venv.lock"
        flock 9
        [ ! -e "$venv/$1.ready" ] || exit 0
        "set_up_$1" 9>&-
        touch "$venv/$1.ready"
    ) </dev/null >&2
}

enter='import sys; sys.path.insert(0, sys.argv.pop(1)); from jaild.cli import main; main()'

set_up_run() {
    apt_install ca-certificates curl e2fsprogs gcc git libc6-dev libcap-dev libseccomp2 libsystemd-dev passwd \
        pkg-config procps python3-dev python3-venv tzdata
    /usr/bin/python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "jaild needs Python 3.11 or later as /usr/bin/python3 (Debian 12, Ubuntu 24.04)"
    quietly /usr/bin/python3 -I -m venv "$venv"
    pip_install run
}

set_up_languages() {
    "$venv/bin/python" -I -c "$enter" "$root" toolchain install python node bash sh sql
}

set_up_test() {
    pip_install test
}
