# SOURCE: run it by an image's bash, or else by its sh.
bash=$(PATH=$JAILD_SYSTEM_PATH && command -v bash) && exec "$bash" "$1"
unset BASH_ENV
[ ! -S /dev/fd/3 ] || read -r _ <&3 # it may have started ahead of the call
exec /bin/sh "$1" 3<&-
