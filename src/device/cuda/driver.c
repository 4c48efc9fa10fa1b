#include "device/cuda/driver.h"

#include <pthread.h>

#include "base/library.h"

struct cuda_driver cu;

static struct {
    struct err err;
    bool any;
    int version;
} loaded;

static enum status classify(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return ST_NO_MEMORY;
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_DEVICE_NOT_LICENSED:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_TOO_MANY_PEERS:
    case CUDA_ERROR_NOT_PERMITTED:
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return ST_UNAVAILABLE;
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_UNKNOWN:
#if CUDA_VERSION >= 12080
    case CUDA_ERROR_CONTAINED:
#endif
        return ST_DEVICE;
    default:
        return ST_SYSTEM;
    }
}

bool cuda_ok(CUresult result, const char *what, struct err *e)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL, *text = NULL;
    cu.error_name(result, &name);
    cu.error_string(result, &text);
    err_set(e, classify(result), "%s: %s (%s, %d)%s", what, text ? text : "unknown error",
            name ? name : "CUDA", (int)result,
            result == CUDA_ERROR_SYSTEM_NOT_READY ? "; is the fabric manager running?" : "");
    return false;
}

static void open_library(void)
{
    static const struct symbol symbols[] = {
#define X(member, symbol, type) {symbol, offsetof(struct cuda_driver, member), false},
        CUDA_DRIVER_CALLS(X)
#undef X
            {0},
    };
    struct err *e = &loaded.err;
    void *library = library_open((const char *const[]){"libcuda.so.1", NULL}, e);
    /* An old driver lacks the later symbols, but its version says more. */
    struct err unresolved = *e;
    library_resolve(library, symbols, &cu, &unresolved);
    /* Machine code runs on any driver of its toolkit's major version, or a later one. */
    if (cu.version && cu.version(&loaded.version) == CUDA_SUCCESS &&
        loaded.version / 1000 < CUDA_VERSION / 1000) {
        err_set(
            e, ST_UNAVAILABLE,
            "the driver is for CUDA %d.%d, and this Assay's kernels were built with CUDA %d.%d: "
            "update the driver, or build Assay with an older toolkit",
            loaded.version / 1000, loaded.version % 1000 / 10, CUDA_VERSION / 1000,
            CUDA_VERSION % 1000 / 10);
        return;
    }
    *e = unresolved;
    err_prefix(e, "no usable NVIDIA driver");
}

int cuda_driver_version(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_library);
    return loaded.version;
}

static void load(void)
{
    struct err *e = &loaded.err;
    cuda_driver_version();
    if (err_failed(e))
        return;
    CUresult started = cu.init(0);
    loaded.any = started == CUDA_SUCCESS;
    /* Whichever GPU is behind a failure here, nothing says that it is the one asked for. */
    if (started != CUDA_ERROR_NO_DEVICE && !cuda_ok(started, "starting CUDA", e))
        e->status = ST_UNAVAILABLE;
}

enum status cuda_driver_load(bool *any, struct err *e)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *any = loaded.any;
    return err_failed(&loaded.err) ? err_set(e, loaded.err.status, "%s", loaded.err.text) : ST_OK;
}
