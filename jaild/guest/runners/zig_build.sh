# PREFIX SOURCE BUILD CPUS: build BUILD/.program, starting from the cache that the installer made.
prefix=$1 source=$2 build=$3 cpus=$4

# zig opens its cache's manifests and parsed sources for writing, so each call gets copies. Objects are only read.
cache=/tmp/.cache/zig
mkdir -p "$cache/o" && cp -r "$prefix/cache/h" "$prefix/cache/z" "$cache" && ln -s "$prefix"/cache/o/* "$cache/o"

exec "$prefix/bin/zig" build-exe "-j$cpus" --global-cache-dir "$cache" --cache-dir "$build/.cache" --name main \
    "-femit-bin=$build/.program" "$source"
