# SOURCE PWSH...: run the script. Under -File, `exit` drops the objects that wait to be laid out as a table.
source=$1
shift
grep -qiw exit "$source" || exec "$@" -File "$source"

feed=
! grep -qiw '[$]input' "$source" || feed='$input |'
export JAILD_SCRIPT="$source"
exec "$@" -Command "$feed"' & $env:JAILD_SCRIPT | Out-Default; if (-not $?) { exit ($LASTEXITCODE ? $LASTEXITCODE : 1) }'
