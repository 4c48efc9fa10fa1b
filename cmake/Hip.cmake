# Compiles kernels/*.cu for AMD GPUs, to one code object a family and architecture. It takes a clang
# and its lld, and no part of ROCm. Without one the back end is still built, and has no kernels.

set(HIP_FAMILIES collective control matmul matrix memtest pipes pipes_block pipes_tensor
                 pipes_thread stream transfer)
set(ASSAY_HIP_KERNELS "" CACHE PATH "Take the AMD code objects from this other build's kernels/")

# clang writes no list of headers when it compiles for the device alone.
file(GLOB_RECURSE HIP_HEADERS CONFIGURE_DEPENDS kernels/*.h kernels/*.cuh)
list(FILTER HIP_HEADERS EXCLUDE REGEX "/(train|attention|gemm|bulk|threads)[^/]*$")

# ROCm 5.7, 6 and 7 all load versions 4 and 5. `pipes` takes all shared memory, so the compiler may
# put no variable there.
set(HIP_FLAGS -x hip --offload-device-only --no-gpu-bundle-output -nogpulib -nogpuinc
              -mcode-object-version=5 -std=c++17 -O3 -ffp-contract=off -ffreestanding -nostdlibinc
              -I${PROJECT_SOURCE_DIR} -isystem ${PROJECT_SOURCE_DIR}/kernels/amd
              -include kernels/amd/prelude.h -Wall -Wno-unused-function
              -mllvm -disable-promote-alloca-to-lds)
if(ASSAY_WERROR)
  list(APPEND HIP_FLAGS -Werror)
endif()

function(hip_embed_arch arch)
  execute_process(COMMAND ${HIP_CLANG} ${HIP_FLAGS} --offload-arch=${arch} -o ${arch}.probe
                          ${PROJECT_SOURCE_DIR}/kernels/control.cu
                  WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/kernels RESULT_VARIABLE failed
                  ERROR_VARIABLE why)
  if(failed)
    message(WARNING "${HIP_CLANG} cannot build for ${arch}, which is left out: ${why}")
    return()
  endif()
  set_property(GLOBAL APPEND PROPERTY HIP_BUILT_ARCHS ${arch})
  foreach(family IN LISTS HIP_FAMILIES)
    set(source ${PROJECT_SOURCE_DIR}/kernels/${family}.cu)
    set(image ${PROJECT_BINARY_DIR}/kernels/${family}.${arch}.co)
    # Version 5 gives a kernel with dynamic shared memory a hidden argument that ROCm 5.7 and 6.0
    # refuse. They know nothing from gfx950 on.
    set(flags ${HIP_FLAGS})
    if(family MATCHES "^pipes" AND arch MATCHES "^gfx9[0-4]")
      list(TRANSFORM flags REPLACE "^-mcode-object-version=5$" "-mcode-object-version=4")
    endif()
    if(ASSAY_HIP_KERNELS)
      set(image ${ASSAY_HIP_KERNELS}/${family}.${arch}.co)
    else()
      add_custom_command(
        OUTPUT ${image}
        COMMAND ${HIP_CLANG} ${flags} --offload-arch=${arch} -o ${image} ${source}
        DEPENDS ${source} ${HIP_HEADERS}
        COMMENT "Compiling kernels/${family}.cu for ${arch}"
        VERBATIM)
    endif()
    embed(hip/${arch}/${family} ${image})
  endforeach()
endfunction()

function(hip_embed_kernels)
  if(ASSAY_HIP_ARCHS STREQUAL "none")
    return()
  endif()
  find_program(HIP_CLANG NAMES clang-22 amdclang clang-19 HINTS ENV ROCM_PATH PATHS /opt/rocm
               PATH_SUFFIXES bin)
  # Before version 18 a square root was not rounded correctly, so a healthy GPU would fail `pipes`.
  if(HIP_CLANG)
    execute_process(COMMAND ${HIP_CLANG} -dumpversion OUTPUT_VARIABLE version)
    if(version VERSION_LESS 18)
      unset(HIP_CLANG CACHE)
      find_program(HIP_CLANG NAMES clang-22 clang-19)
    endif()
  endif()
  if(NOT HIP_CLANG)
    # By echo, since the Makefile hides notices, and a warning is too much on an NVIDIA node.
    execute_process(COMMAND ${CMAKE_COMMAND} -E echo
                            "No clang 19 or 22: building without kernels for AMD GPUs (docs/amd.md)")
    return()
  endif()
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kernels)
  foreach(arch IN LISTS ASSAY_HIP_ARCHS)
    hip_embed_arch(${arch})
  endforeach()
endfunction()
