#!/usr/bin/env bash
# test.sh BUILD [all]: the unit and command-line tests, under the sanitizers and then on the plain
# build. The two share the command-line tests between them; with `all`, both run every one.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${1:?usage: test.sh BUILD [all]}
sanitized=(--part sample) plain=(--part rest)
[[ ${2-} != all ]] || sanitized=(-m 'not rig') plain=()
# More than the cores, since many tests spend their time waiting for a deadline.
jobs=$(($(nproc) < 2 ? 4 : 8))
pytest=(.venv/bin/pytest -q -n "$jobs" --dist loadgroup)

ctest --test-dir "$build/sanitize" -j "$jobs" --output-on-failure --no-tests=error
ctest --test-dir "$build" -j "$jobs" --output-on-failure --no-tests=error
# The build without CUDA has no sanitizer, and could not load stand-in libraries that have one.
env -u ASSAY_NO_CUDA_BUILD ASSAY_BUILD="$build/sanitize" "${pytest[@]}" "${sanitized[@]}"
ASSAY_BUILD=$build "${pytest[@]}" "${plain[@]}" | tee "$build/pytest.log"
