# SOURCE BUILD EXTENSION: list, as a compiler's argument file, the sources that the imports of SOURCE name.
# `import shapes.Circle` takes shapes.EXTENSION and all of shapes/, from beside a saved file or else the working directory.
case $1 in "$2"/*) folder=$PWD ;; *) folder=${1%/*} ;; esac

for package in $(sed -nE 's/^\s*import\s+(\w+).*/\1/p' "$1" | sort -u); do
    find "$folder/$package" "$folder/$package.$3" -type f -name "*.$3" ! -samefile "$1" -printf '"%p"\n' 2>/dev/null
done
exit 0
