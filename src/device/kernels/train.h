/* Launches of the kernels in kernels/train.h and kernels/attention.h. */
#pragma once

#include "device/device.h"
#include "kernels/attention.h"
#include "kernels/train.h"

/* The floats that `parts` needs in the norm's backward and in the slope of up to 4 x `width`. */
size_t train_parts_count(uint32_t rows, uint32_t width);

void train_enqueue_init(struct queue *queue, const struct train_init_args *args, struct err *e);
void train_enqueue_embed(struct queue *queue, const struct train_embed_args *args, struct err *e);
void train_enqueue_embed_backward(struct queue *queue, const struct train_embed_args *args,
                                  struct err *e);
void train_enqueue_norm(struct queue *queue, const struct train_norm_args *args, struct err *e);
void train_enqueue_gelu(struct queue *queue, const struct train_gelu_args *args, struct err *e);
void train_enqueue_loss(struct queue *queue, const struct train_loss_args *args, struct err *e);
void train_enqueue_squares(struct queue *queue, const struct train_squares_args *args,
                           struct err *e);
void train_enqueue_total(struct queue *queue, const struct train_total_args *args, struct err *e);
void train_enqueue_adam(struct queue *queue, const struct train_adam_args *args, struct err *e);
void train_enqueue_hash(struct queue *queue, const struct train_hash_args *args, struct err *e);
void train_enqueue_checksum(struct queue *queue, const struct train_checksum_args *args,
                            struct err *e);

/* These two choose `groups`, and add up the parts. `d_bias_before` may be NULL. */
void train_enqueue_norm_backward(struct queue *queue, struct train_norm_backward_args args,
                                 void *d_weights, void *d_bias_before, struct err *e);
void train_enqueue_slope(struct queue *queue, struct train_slope_args args, void *d_bias,
                         struct err *e);

/* The slope of a product that is made in the same kernel. `a` is k rows of the slope's width, and
 * `b` has the slope's rows, each k long. */
bool train_has_sloped_product(struct device *device, uint32_t rows, uint32_t width);
void train_enqueue_sloped_product(struct queue *queue, const void *a, const void *b, uint32_t k,
                                  struct train_slope_args slope, void *d_bias, struct err *e);

/* With `mma_sync`, a GPU that has wgmma leaves it unused. */
void attention_enqueue(struct queue *queue, enum attention_pass pass,
                       const struct attention_args *args, bool mma_sync, struct err *e);
