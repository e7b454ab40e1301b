# SOURCE PWSH...: run the script. Under -File, tables are cut at 80 columns, and `exit` drops the objects that wait to
# be laid out as one.
export JAILD_SCRIPT="$1"
shift

feed=
! grep -qiw '[$]input' "$JAILD_SCRIPT" || feed='$input |'
exec "$@" -Command "$feed"' & $env:JAILD_SCRIPT | Out-String -Stream -Width 4096
if (-not $?) { exit ($LASTEXITCODE ? $LASTEXITCODE : 1) }'
