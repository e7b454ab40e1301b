# PREFIX SOURCE BUILD: compile a script to BUILD/.program/main.dll with dotnet-script.
prefix=$1 source=$2 build=$3

# The tool restores a project for the script's folder first, which takes seconds and a network. A script that names
# no package gets the same project every time, so it starts from the one that the installer restored.
project=$DOTNET_SCRIPT_CACHE_LOCATION/dotnet-script${source%/*}
mkdir -p "$project" && cp -r "$prefix/restored/." "$project"

# Packages that a script names are kept with the shell's.
! grep -q '"nuget:' "$source" || export NUGET_PACKAGES="${NUGET_PACKAGES:-$HOME/.cache/dotnet/.nuget/packages}"

HOME=$DOTNET_CLI_HOME dotnet "$prefix/libexec/dotnet-script/dotnet-script.dll" publish "$source" --dll --name main \
    --output "$build/.program" >/dev/null
