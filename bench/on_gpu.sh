#!/usr/bin/env bash
# on_gpu.sh FOLDER OUT [PART...]: the measurements and tests that need a real GPU, a log for each.
#
# FOLDER is what scripts/portable.sh made of a build with tests. The peers are taken from PATH:
# cuda-stream, nvbandwidth, TransferBench, all_reduce_perf, likwid-bench, torchrun, and a python3
# with PyTorch and Triton.
set -uo pipefail
folder=$(realpath "${1:?usage: on_gpu.sh FOLDER OUT [PART...]}")
out=$(realpath -m "${2:?usage: on_gpu.sh FOLDER OUT [PART...]}")
shift 2
(($#)) || set -- hbm gemm providers transfers collectives train models cpu-memory quick burn \
    tests standard full
cd "$(dirname "$0")/.." && mkdir -p "$out" || exit
export PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 ASSAY_BUILD=$folder
assay=$folder/assay

run_part() {
    case $1 in
    hbm) bench/acceptance.py --assay "$assay" --repeats 2 hbm ;;
    gemm) "$folder/bench/gemm_pairs" ;;
    providers) python3 bench/gemm_providers.py "$assay" ;;
    train) python3 bench/training.py --assay "$assay" ;;
    models)
        "$assay" bench model --models gpt,bert,resnet --mode train,inference --precision fp16,bf16 \
            -o "$out/models"
        ;;
    cpu-memory) python3 bench/cpu_memory.py --assay "$assay" ;;
    transfers) python3 bench/transfers.py --assay "$assay" all ;;
    collectives) python3 bench/collectives.py --assay "$assay" ;;
    quick) bench/acceptance.py --assay "$assay" --repeats 20 quick ;;
    burn) bench/acceptance.py --assay "$assay" burn check ;;
    tests) python3 -m pytest -v --tb=short -p no:cacheprovider tests/gpu ;;
    standard) "$assay" run -o "$out/standard" ;;
    full) "$assay" run full --set burn.seconds=30,sdc.seconds=10 -o "$out/full" ;;
    *) echo "no part '$1'" && return 2 ;;
    esac
}

status=0
for part in "$@"; do
    start=$SECONDS
    run_part "$part" >"$out/$part.log" 2>&1
    result=$?
    echo "$part: exit $result after $((SECONDS - start)) s"
    ((result == 0)) || status=1
done
exit "$status"
