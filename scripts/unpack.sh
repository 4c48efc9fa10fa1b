#!/usr/bin/env bash
# unpack.sh FOLDER ARCH PACKAGE...: unpacks this distribution's packages for ARCH, such as arm64, and
# all that they need, into FOLDER. It installs nothing, runs none of their scripts, and needs no root.
set -euo pipefail

folder=$(realpath -m "${1:?usage: unpack.sh FOLDER ARCH PACKAGE...}") architecture=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,archives}/partial "$folder/var/lib/dpkg/info"
: >"$work/status"
apt=(apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" -o Dir::State="$work"
    -o Dir::State::status="$work/status" -o Dir::Cache="$work")
echo "Unpacking packages for $architecture into $folder" >&2
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends "$@" >/dev/null
for package in "$work"/archives/*.deb; do
    # The list of its files, where dpkg would keep it, leads portable.sh to a library's licence.
    dpkg-deb --vextract "$package" "$folder" >"$folder/var/lib/dpkg/info/$(dpkg-deb -f "$package" Package).list"
    # Scanners for vulnerabilities read the versions here.
    printf '%s\nStatus: install ok installed\n\n' "$(dpkg-deb -f "$package")"
done >"$folder/var/lib/dpkg/status"

# An absolute link would lead out of the folder.
find "$folder" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$folder$(readlink "$link")" "$link"
done
# An installation makes these, by update-alternatives and by merging /usr.
for blas in "$folder"/usr/lib/*/openblas-pthread; do
    [[ ! -d $blas ]] || ln -sf openblas-pthread/libopenblas.so.0 "${blas%/*}"
done
for merged in bin lib lib64 sbin; do
    [[ -e $folder/$merged || ! -d $folder/usr/$merged ]] || ln -s "usr/$merged" "$folder/$merged"
done
