/* The parts of pipes_compute for the pipes that test only bits. */
#pragma once

#include "kernels/pipes.h"

void pipes_thread_words(const struct pipes_args *args, unsigned count, uint32_t *words);
void pipes_block_words(const struct pipes_args *args, unsigned count, uint32_t *words);
