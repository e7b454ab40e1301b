# SOURCE BUILD: build a script that needs only the standard library as BUILD/.program, without the rust-script tool.
source=$1 build=$2

# As the tool does, take a script without main for main's body. Line numbers stay as they are.
if ! grep -Eq '\bfn\s+main\s*\(' "$source"; then
    case $source in "$build"/*) whole=${source%/*}/.script.rs ;; *) whole=$build/.script.rs ;; esac
    {
        printf 'fn main() -> Result<(), Box<dyn std::error::Error>> { {'
        sed -e '1s|^#!/.*||' -e 's|^//!|// |' "$source"
        printf '\n}; Ok(()) }\n'
    } >"$whole"
    source=$whole
fi

/usr/bin/rustc --edition=2021 --crate-name=main -Copt-level=2 -Cprefer-dynamic -o "$build/.program" "$source" && exit
if grep -Eq 'cargo-deps:|\[dependencies' "$1"; then
    echo "This host lacks the rust-script tool, so a script cannot use crates: use only the standard library." >&2
fi
exit 1
