/* The CUDA driver, opened at run time. Each entry point is pinned to one version of its ABI: the
 * plain name of many is a 32-bit call from before 2010, and cuda.h renames others as it ages. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "base/error.h"

/* X(member, symbol, its type in cudaTypedefs.h) */
#define CUDA_DRIVER_CALLS(X)                                                                       \
    X(init, "cuInit", PFN_cuInit_v2000)                                                            \
    X(version, "cuDriverGetVersion", PFN_cuDriverGetVersion_v2020)                                 \
    X(error_name, "cuGetErrorName", PFN_cuGetErrorName_v6000)                                      \
    X(error_string, "cuGetErrorString", PFN_cuGetErrorString_v6000)                                \
    X(device_count, "cuDeviceGetCount", PFN_cuDeviceGetCount_v2000)                                \
    X(device_get, "cuDeviceGet", PFN_cuDeviceGet_v2000)                                            \
    X(device_name, "cuDeviceGetName", PFN_cuDeviceGetName_v2000)                                   \
    X(device_uuid, "cuDeviceGetUuid_v2", PFN_cuDeviceGetUuid_v11040)                               \
    X(device_memory, "cuDeviceTotalMem_v2", PFN_cuDeviceTotalMem_v3020)                            \
    X(device_attribute, "cuDeviceGetAttribute", PFN_cuDeviceGetAttribute_v2000)                    \
    X(can_access_peer, "cuDeviceCanAccessPeer", PFN_cuDeviceCanAccessPeer_v4000)                   \
    X(context_retain, "cuDevicePrimaryCtxRetain", PFN_cuDevicePrimaryCtxRetain_v7000)              \
    X(context_release, "cuDevicePrimaryCtxRelease_v2", PFN_cuDevicePrimaryCtxRelease_v11000)       \
    X(context_set, "cuCtxSetCurrent", PFN_cuCtxSetCurrent_v4000)                                   \
    X(context_wait, "cuCtxSynchronize", PFN_cuCtxSynchronize_v2000)                                \
    X(enable_peer, "cuCtxEnablePeerAccess", PFN_cuCtxEnablePeerAccess_v4000)                       \
    X(memory_info, "cuMemGetInfo_v2", PFN_cuMemGetInfo_v3020)                                      \
    X(alloc, "cuMemAlloc_v2", PFN_cuMemAlloc_v3020)                                                \
    X(alloc_managed, "cuMemAllocManaged", PFN_cuMemAllocManaged_v6000)                             \
    X(free, "cuMemFree_v2", PFN_cuMemFree_v3020)                                                   \
    X(export_range, "cuMemGetHandleForAddressRange", PFN_cuMemGetHandleForAddressRange_v11070)     \
    X(granularity, "cuMemGetAllocationGranularity", PFN_cuMemGetAllocationGranularity_v10020)      \
    X(memory_create, "cuMemCreate", PFN_cuMemCreate_v10020)                                        \
    X(memory_release, "cuMemRelease", PFN_cuMemRelease_v10020)                                     \
    X(export_handle, "cuMemExportToShareableHandle", PFN_cuMemExportToShareableHandle_v10020)      \
    X(import_handle, "cuMemImportFromShareableHandle", PFN_cuMemImportFromShareableHandle_v10020)  \
    X(address_reserve, "cuMemAddressReserve", PFN_cuMemAddressReserve_v10020)                      \
    X(address_free, "cuMemAddressFree", PFN_cuMemAddressFree_v10020)                               \
    X(map, "cuMemMap", PFN_cuMemMap_v10020)                                                        \
    X(unmap, "cuMemUnmap", PFN_cuMemUnmap_v10020)                                                  \
    X(set_access, "cuMemSetAccess", PFN_cuMemSetAccess_v10020)                                     \
    X(host_alloc, "cuMemHostAlloc", PFN_cuMemHostAlloc_v2020)                                      \
    X(host_free, "cuMemFreeHost", PFN_cuMemFreeHost_v2000)                                         \
    X(host_register, "cuMemHostRegister_v2", PFN_cuMemHostRegister_v6050)                          \
    X(host_unregister, "cuMemHostUnregister", PFN_cuMemHostUnregister_v4000)                       \
    X(copy, "cuMemcpyAsync", PFN_cuMemcpyAsync_v4000)                                              \
    X(set, "cuMemsetD8Async", PFN_cuMemsetD8Async_v3020)                                           \
    X(module_load, "cuModuleLoadData", PFN_cuModuleLoadData_v2000)                                 \
    X(module_unload, "cuModuleUnload", PFN_cuModuleUnload_v2000)                                   \
    X(module_function, "cuModuleGetFunction", PFN_cuModuleGetFunction_v2000)                       \
    X(function_set, "cuFuncSetAttribute", PFN_cuFuncSetAttribute_v9000)                            \
    X(map_tensor, "cuTensorMapEncodeTiled", PFN_cuTensorMapEncodeTiled_v12000)                     \
    X(launch, "cuLaunchKernel", PFN_cuLaunchKernel_v4000)                                          \
    X(stream_create, "cuStreamCreate", PFN_cuStreamCreate_v2000)                                   \
    X(stream_destroy, "cuStreamDestroy_v2", PFN_cuStreamDestroy_v4000)                             \
    X(stream_wait, "cuStreamSynchronize", PFN_cuStreamSynchronize_v2000)                           \
    X(stream_query, "cuStreamQuery", PFN_cuStreamQuery_v2000)                                      \
    X(stream_after, "cuStreamWaitEvent", PFN_cuStreamWaitEvent_v3020)                              \
    X(event_create, "cuEventCreate", PFN_cuEventCreate_v2000)                                      \
    X(event_destroy, "cuEventDestroy_v2", PFN_cuEventDestroy_v4000)                                \
    X(event_record, "cuEventRecord", PFN_cuEventRecord_v2000)                                      \
    X(event_wait, "cuEventSynchronize", PFN_cuEventSynchronize_v2000)                              \
    X(event_elapsed, "cuEventElapsedTime", PFN_cuEventElapsedTime_v2000)                           \
    X(capture_begin, "cuStreamBeginCapture_v2", PFN_cuStreamBeginCapture_v10010)                   \
    X(capture_end, "cuStreamEndCapture", PFN_cuStreamEndCapture_v10000)                            \
    X(graph_instantiate, "cuGraphInstantiateWithFlags", PFN_cuGraphInstantiateWithFlags_v11040)    \
    X(graph_launch, "cuGraphLaunch", PFN_cuGraphLaunch_v10000)                                     \
    X(graph_destroy, "cuGraphDestroy", PFN_cuGraphDestroy_v10000)                                  \
    X(graph_exec_destroy, "cuGraphExecDestroy", PFN_cuGraphExecDestroy_v10000)

/* CUDA 13's header drops this one, though every driver still exports it. */
#if CUDA_VERSION >= 13000
typedef CUresult(CUDAAPI *PFN_cuEventElapsedTime_v2000)(float *, CUevent, CUevent);
#endif

struct cuda_driver {
#define X(member, symbol, type) type member;
    CUDA_DRIVER_CALLS(X)
#undef X
};

/* Valid once cuda_driver_load has succeeded. */
extern struct cuda_driver cu;

/* Loads and starts the driver, once. A machine with a driver and no GPU is ST_OK, with *any false.
 */
enum status cuda_driver_load(bool *any, struct err *e);

/* As CUDA writes it: 13000 is 13.0. Zero without a driver. It loads the driver, but does not
 * start it. */
int cuda_driver_version(void);

/* True for success. Otherwise records what failed, with a status that says whose fault it is. */
bool cuda_ok(CUresult result, const char *what, struct err *e);
