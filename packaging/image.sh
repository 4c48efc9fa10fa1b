#!/usr/bin/env bash
# image.sh FOLDER ARCHIVE NAME: makes an image of a portable folder, with no container engine, base
# image or root. The archive is an OCI layout, with the manifest that `docker load` reads too.
# A NAME without a tag gets Assay's version.
set -euo pipefail
umask 022

usage='usage: image.sh FOLDER ARCHIVE NAME'
folder=${1:?$usage} archive=${2:?$usage} name=${3:?$usage}
version=$(${EMULATOR:+"$EMULATOR"} "$folder/assay" --version | cut -d ' ' -f 2)
[[ ${name##*/} == *:* ]] || name+=:$version
if [[ ! $name =~ ^[a-z0-9][a-z0-9._:/-]*:[[:alnum:]_][[:alnum:]._-]*$ ]]; then
    echo "image.sh: '$name' is not an image's name, such as localhost/assay:$version" >&2
    exit 2
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{root,layout/blobs/sha256}
"$(dirname "$0")/image-root.sh" "$folder" "$work/root"

# Stores standard input as a blob, and prints the members of its descriptor.
blob() {
    local digest
    cat >"$work/blob"
    digest=$(sha256sum <"$work/blob" | cut -c -64)
    printf '"mediaType": "application/vnd.oci.image.%s", "size": %d, "digest": "sha256:%s"' \
        "$1" "$(stat -c %s "$work/blob")" "$digest"
    mv "$work/blob" "$work/layout/blobs/sha256/$digest"
}
digest_of() { echo "${1: -65:64}"; }
pack=(tar --sort=name --owner=0 --group=0 --numeric-owner)

layer=$("${pack[@]}" -C "$work/root" -c . | blob layer.v1.tar)
# Some clouds mount the driver at /usr/local/nvidia.
config=$(blob config.v1+json <<END
{"architecture": "${DEB_HOST_ARCH:-$(dpkg --print-architecture)}", "os": "linux",
 "config": {"Entrypoint": ["assay"], "Cmd": ["run"], "WorkingDir": "/results",
            "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "LD_LIBRARY_PATH=/usr/local/nvidia/lib64",
                    "NVIDIA_DRIVER_CAPABILITIES=compute,utility"],
            "Labels": {"org.opencontainers.image.version": "$version"}},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest_of "$layer")"]}}
END
)
manifest=$(blob manifest.v1+json <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$config}, "layers": [{$layer}]}
END
)
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/layout/oci-layout"
cat >"$work/layout/index.json" <<END
{"schemaVersion": 2, "manifests": [{$manifest,
 "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "$name"}}]}
END
cat >"$work/layout/manifest.json" <<END
[{"RepoTags": ["$name"], "Config": "blobs/sha256/$(digest_of "$config")",
  "Layers": ["blobs/sha256/$(digest_of "$layer")"]}]
END
"${pack[@]}" -C "$work/layout" -cf "$archive" oci-layout index.json manifest.json blobs
echo "Made $archive, which holds $name"
