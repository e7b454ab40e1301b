# PREFIX SOURCE BUILD: build one file as BUILD/main, inside the module that holds it, or else the working directory's.
prefix=$1 source=$2 build=$3
case $source in "$build"/*) ;; *) cd "${source%/*}" || exit ;; esac

# Nothing is written to the workspace, which may be full. A toolchain from before go_cache.go has only its own cache.
if [ -e "$prefix/go_cache" ]; then export GOCACHE="$build/.cache"; else export GOCACHE="$prefix/cache"; fi
exec "$prefix/commands/go" build -ldflags='-s -w' -o "$build/main" "$source"
