/* A hash of each tile of a stored product, so that what a kernel stores is compared too. */
#pragma once

#include "kernels/gemm.h"

#define GEMM_HASH_THREADS 256

struct gemm_hash_args {
    struct gemm_tile *tiles; /* each one's hash is added to */
    const uint64_t *d;
    uint32_t rows, row_words, tile_words, tile_count;
};

/* Of words first, first + step, ... of a tile. Any change to one word changes it. */
SHARED_INLINE uint64_t gemm_hash_share(const struct gemm_hash_args *args, uint32_t tile,
                                       uint32_t first, uint32_t step)
{
    uint32_t across = (args->row_words - 1) / args->tile_words + 1;
    uint32_t top = tile / across * GEMM_TILE_N, left = tile % across * args->tile_words;
    uint32_t height = args->rows - top < GEMM_TILE_N ? args->rows - top : (uint32_t)GEMM_TILE_N;
    uint32_t width =
        args->row_words - left < args->tile_words ? args->row_words - left : args->tile_words;
    uint64_t sum = 0;
    for (uint32_t i = first; i < height * width; i += step)
        sum += random_word(
            args->d[(uint64_t)(top + i / width) * args->row_words + left + i % width], i);
    return sum;
}
