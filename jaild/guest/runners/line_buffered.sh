# COMMAND...: run it so that a crash or a time-out loses no line of output, where an image has the means.
! command -v stdbuf >/dev/null || exec stdbuf -oL "$@"
exec "$@"
