# SOURCE COMMAND...: run Deno with the workspace's cache, unless there is none and the source fetches nothing.
if [ ! -d "$HOME/.cache/deno" ] && ! grep -Eq '(from|import)[ (]*.(npm|jsr|https?):' "$1"; then
    export DENO_DIR="${DENO_DIR:-/tmp/.cache/deno}"
fi
shift
exec "$@"
