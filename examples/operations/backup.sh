#!/bin/sh
# backup.sh DB SHELF KEEP: adds a backup of DB to the directory SHELF, and keeps the last KEEP.
# Backups are numbered and not dated, so a wrong clock cannot make the newest look old.
set -eu
db=$1 shelf=$2 keep=$3
[ "$keep" -ge 1 ] || { echo "KEEP must be 1 or more" >&2; exit 2; }
numbers() { ls "$shelf" | grep -x '[1-9][0-9]*' | sort -rn; }

rm -rf "$shelf/unfinished"
edgeckpt backup "$db" "$shelf/unfinished"
edgeckpt check "$shelf/unfinished"
mv "$shelf/unfinished" "$shelf/$(($(numbers | head -n 1) + 1))"
sync "$shelf"

# Only now, so that a failure or a power cut costs no earlier backup.
numbers | tail -n "+$((keep + 1))" | while read -r old; do rm -r "${shelf:?}/$old"; done
