#!/usr/bin/env bash
# setup.sh GROUP...: installs what is missing of packages/GROUP*.txt (build, run, test, lint, amd, all, fuzz).
# A line of several packages is a choice, the best first. A last choice of `none` makes it optional.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=()
for group in "$@"; do
    mapfile -t -O "${#wanted[@]}" wanted < <(grep -hv '^\(#\|$\)' scripts/packages/"$group"*.txt)
done

installed() {
    local package
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]] || return 0
    done
    return 1
}

# The first that apt has, or else the last, for apt to complain of.
choose() {
    while (($# > 1)) && [[ $(LC_ALL=C apt-cache policy "$1") != *Candidate:\ [0-9]* ]]; do
        shift
    done
    [[ $1 == none ]] || echo "$1"
}

if command -v dpkg-query >/dev/null; then
    lacking=() missing=()
    for line in "${wanted[@]}"; do
        read -ra choices <<<"$line"
        installed "${choices[@]}" || lacking+=("$line")
    done
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    ((${#lacking[@]} == 0)) || "${as_root[@]}" apt-get update -qq
    for line in "${lacking[@]}"; do
        read -ra choices <<<"$line"
        mapfile -t -O "${#missing[@]}" missing < <(choose "${choices[@]}")
    done
    if ((${#missing[@]})); then
        echo "Installing ${missing[*]}" >&2
        "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
elif ! pkg-config --exists json-c libfyaml hwloc; then
    echo "Install your distribution's packages for: ${wanted[*]}" >&2
    exit 1
fi

if [[ " $* " == *" test "* || " $* " == *" lint "* ]] &&
    ! cmp -s scripts/packages/python.txt .venv/installed.txt; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check -r scripts/packages/python.txt
    cp scripts/packages/python.txt .venv/installed.txt
fi
