# SOURCE BUILD: build BUILD/main, whatever the source calls its module.
module=$(sed -nE 's/^module\s+([A-Za-z0-9_.]+).*/\1/p;T;q' "$1")

# Linking against the shared libraries takes a third of the time.
exec /usr/bin/ghc -v0 -O0 -dynamic -threaded -main-is "${module:-Main}.main" -i -i"${1%/*}" -i. -i"$HOME" -outputdir "$2/objects" \
    -o "$2/main" "$1"
