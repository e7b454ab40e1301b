# SOURCE BUILD: build BUILD/main from the source and the modules that it uses, found beside it or in the working directory.
# The compiler writes next to each file, so it works on copies.
set -e
case $1 in "$2"/*) folder=$PWD ;; *) folder=${1%/*} ;; esac
mkdir "$2/objects"
cd "$2/objects"

# Copies the modules that the file uses, and lists them with each after those that it needs.
gather() {
    for module in $(/usr/bin/ocamldep -modules "$1" 2>/dev/null | sed -E 's/^[^:]*://; s/ (.)/ \l\1/g'); do
        if [ -f "$folder/$module.ml" ] && [ ! -e "$module.ml" ]; then
            cp "$folder/$module.ml" .
            (gather "$module.ml")
            [ ! -f "$folder/$module.mli" ] || { cp "$folder/$module.mli" . && echo "$module.mli"; }
            echo "$module.ml"
        fi
    done
}

# The toplevel's directives go, since the libraries that they load are linked below.
{
    printf '# 1 "%s"\n' "${1##*/}"
    sed -E 's/^#(load|require|thread|directory|use "topfind")(\s[^;]*)?;;//; 1s|^#!/.*||' "$1"
} >main.ml

modules=
for file in "$folder"/*.ml; do
    [ ! -e "$file" ] || modules=$(gather main.ml)
    break
done
libraries=
! grep -qw Str main.ml $modules || libraries="-I +str str.cmxa"
! grep -Eqw 'Unix|Thread|Mutex|Condition' main.ml $modules || libraries="$libraries -I +unix unix.cmxa -I +threads threads.cmxa"
exec /usr/bin/ocamlopt $libraries $modules main.ml -o "$2/main"
