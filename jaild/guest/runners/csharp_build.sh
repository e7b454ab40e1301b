# PREFIX SOURCE BUILD: compile BUILD/main.dll. Calling the compiler directly is five times cheaper than `dotnet run`.
prefix=$1 source=$2 build=$3
case $source in "$build"/*) folder=$PWD ;; *) folder=${source%/*} ;; esac

# `using Shapes;` takes Shapes.cs and the files in Shapes/, from beside a saved file or else the working directory.
set --
for namespace in $(sed -nE 's/^\s*using\s+(static\s+)?(\w+)[A-Za-z0-9_.]*\s*;.*/\2/p' "$source" | sort -u); do
    for file in "$folder/$namespace.cs" "$folder/$namespace"/*.cs; do
        [ ! -f "$file" ] || [ "$file" = "$source" ] || set -- "$@" "$file"
    done
done

cp "$prefix/runtimeconfig.json" "$build/main.runtimeconfig.json"
DOTNET_TieredPGO=0 DOTNET_gcServer=0 exec "$prefix/commands/dotnet" "$prefix/compiler/csc.dll" -noconfig \
    "@$prefix/csc.rsp" -out:"$build/main.dll" "$source" "$@" >&2
