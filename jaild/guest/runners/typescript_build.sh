# ESBUILD SOURCE BUILD: bundle the source and the workspace files that it imports as BUILD/main.mjs.
# Packages stay outside the bundle, for Node to load: many read their own files or have native parts.
esbuild=$1 source=$2 build=$3

case $source in "$build"/*) folder=$PWD ;; *) folder=${source%/*} ;; esac
case $source in *.tsx) loader=tsx ;; *) loader=ts ;; esac
cd "$folder" || exit

packages=$folder
until [ -d "$packages/node_modules" ] || [ "${#packages}" -le "${#HOME}" ]; do packages=${packages%/*}; done

# Node looks for packages upward from the bundle's real place: first the project's, then those of `npm install -g`.
mkdir "$build/.bundle"
ln -s .bundle/main.mjs "$build/main.mjs"
[ ! -d "$packages/node_modules" ] || ln -s "$packages/node_modules" "$build/.bundle/node_modules"
[ ! -d "$HOME/.local/lib/node_modules" ] || ln -s "$HOME/.local/lib/node_modules" "$build/node_modules"

# Read from stdin, the source resolves its imports from the current folder.
translate() {
    "$esbuild" --target=node18 --log-level=error --loader=$loader --sourcefile="${source##*/}" \
        --sourcemap=inline --sources-content=false "$@"
}

input=$source
# In a bundle every file would pass for the main one, so the source's own view of itself is settled first.
if grep -Eq 'require\.main|import\.meta' "$source"; then
    input=$build/.main.js
    translate --define:require.main=module --define:import.meta.url=globalThis.__url --define:import.meta.main=true \
        --define:import.meta.dirname=globalThis.__dirname --define:import.meta.filename=globalThis.__filename \
        <"$source" >"$input" || exit
fi
translate --bundle --packages=external --platform=node --format=esm --outfile="$build/.bundle/main.mjs" <"$input"
