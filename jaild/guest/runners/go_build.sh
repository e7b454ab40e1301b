# PREFIX SOURCE BUILD: build one file as BUILD/main, inside the module that holds it, or else the working directory's.
prefix=$1 source=$2 build=$3
case $source in "$build"/*) ;; *) cd "${source%/*}" || exit ;; esac

module=$PWD
until [ -z "$module" ] || [ -e "$module/go.mod" ] || [ -e "$module/go.work" ]; do module=${module%/*}; done

# Nothing is written to the workspace, which may be full. Go insists on writing a module's index; without a module, the
# read-only cache alone is quickest. It is also all that a toolchain from before go_cache.go has.
if [ -n "$module" ] && [ -e "$prefix/go_cache" ]; then
    export GOCACHE="$build/.cache"
else
    echo GOCACHEPROG= >"$build/.env"
    export GOCACHE="$prefix/cache" GOENV="$build/.env"
fi
exec "$prefix/commands/go" build -ldflags='-s -w' -o "$build/main" "$source"
