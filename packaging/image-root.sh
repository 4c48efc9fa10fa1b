#!/usr/bin/env bash
# image-root.sh FOLDER ROOT: puts into ROOT what every image of Assay holds: the portable FOLDER as
# /opt/assay, and the packages of scripts/packages/image.txt. A Dockerfile gives / for ROOT.
set -euo pipefail
umask 022

folder=${1:?usage: image-root.sh FOLDER ROOT}
root=${2:?usage: image-root.sh FOLDER ROOT}
scripts=$(dirname "$(realpath "$0")")/../scripts

if [[ $root == / ]]; then
    "$scripts/setup.sh" image
    rm -rf /var/lib/apt/lists/*
else
    mapfile -t packages < <(grep -v '^#' "$scripts/packages/image.txt")
    "$scripts/unpack.sh" "$root" "${DEB_HOST_ARCH:-$(dpkg --print-architecture)}" "${packages[@]}"
    rm -rf "${root:?}"/usr/{share/{info,locale,man},lib/*/gconv,lib/locale}
    find "$root/usr/share/doc" -type f ! -name copyright -delete
    find "$root" -type f -perm /6000 -delete # programs that set the user, which some packages bring
    # The system's own commands are not among the packages, so busybox is each of them.
    ${EMULATOR:+"$EMULATOR"} "$root"/lib*/ld-linux-*.so.? --library-path "$(echo "$root"/lib/*-linux-gnu)" \
        "$root/bin/busybox" --list | while read -r name; do
        [[ -e $root/bin/$name || -e $root/usr/bin/$name ]] || ln -s busybox "$root/bin/$name"
    done
    printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
    printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
fi
mkdir -p "$root"/{opt,results,usr/local/bin}
chmod 1777 "$root/results"
cp -a --no-preserve=ownership "$folder" "$root/opt/assay"
ln -s /opt/assay/assay "$root/usr/local/bin/assay"
