# PREFIX SOURCE BUILD: compile BUILD/.program.dill, with the packages that `dart pub get` found for the nearest project.
prefix=$1 source=$2 build=$3
case $source in "$build"/*) folder=$PWD ;; *) folder=${source%/*} ;; esac
until [ -z "$folder" ] || [ -f "$folder/.dart_tool/package_config.json" ]; do folder=${folder%/*}; done

# The compiler by itself: the `dart` command would write its analytics settings into the workspace.
exec "$prefix/bin/dartaotruntime" "$prefix/bin/snapshots/gen_kernel_aot.dart.snapshot" --enable-asserts \
    ${folder:+"--packages=$folder/.dart_tool/package_config.json"} \
    --platform="$prefix/lib/_internal/vm_platform.dill" --no-link-platform -o "$build/.program.dill" "$source" >&2
