# SOURCE BUILD COMMAND...: run the command so that imports relative to unnamed code find the working directory's files.
#
# BUILD gets a link to each visible entry there. Whatever is built in BUILD takes a name with a leading dot, so that it
# is never written through one of the links.
source=$1 build=$2
shift 2
case $source in "$build"/*) ;; *) exec "$@" ;; esac

link_entries() {
    for entry in "$1"/*; do
        # A name that is already taken is refused by ln, and stays as it is.
        [ ! -e "$entry" ] && [ ! -L "$entry" ] || printf '%s\0' "$1"/* | xargs -0 ln -s -t "$2" -- 2>/dev/null
        break
    done
}

case $PWD in
"$HOME"/*)
    # Imports may lead upward, so the folders above are mirrored too, and a copy of the source runs at the bottom.
    folder=$PWD mirror=$build/workspace
    copy=$mirror${PWD#"$HOME"}/.${source##*/}
    mkdir -p "${copy%/*}" && cp "$source" "$copy" || exit
    until [ "$folder" = "${HOME%/*}" ]; do
        link_entries "$folder" "$mirror${folder#"$HOME"}"
        folder=${folder%/*}
    done
    for argument; do
        shift
        [ "$argument" != "$source" ] || argument=$copy
        set -- "$@" "$argument"
    done
    ;;
*) link_entries "$PWD" "$build" ;;
esac
exec "$@"
