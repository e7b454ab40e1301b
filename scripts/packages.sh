# Sourced after setup.sh.

# install_listed FOLDER: install what the packages.txt files below it name.
# The tests start their own servers, so installing one must not start the distribution's.
install_listed() (
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        trap 'rm /usr/sbin/policy-rc.d' EXIT
        trap 'exit 1' INT TERM
        printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
    fi
    # shellcheck disable=SC2046
    apt_install $(find "$1" -name packages.txt -exec sed 's/#.*//' {} +) </dev/null
)
