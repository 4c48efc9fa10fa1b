#!/usr/bin/env bash
# sysroot.sh FOLDER: unpacks Debian's arm64 copies of the libraries in packages/ into FOLDER, for a
# cross build and its tests. It installs nothing, and leaves dpkg's architectures as they are.
set -euo pipefail

folder=$(realpath -m "${1:?usage: sysroot.sh FOLDER}")
cd "$(dirname "$0")/packages"
mapfile -t wanted < <(grep -hE '^lib|-dev$' build*.txt run.txt test.txt)
[[ $(cat "$folder/packages" 2>/dev/null) != "${wanted[*]}" ]] || exit 0
../unpack.sh "$folder" arm64 "${wanted[@]}"
echo "${wanted[*]}" >"$folder/packages"
