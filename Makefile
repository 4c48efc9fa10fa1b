# The short way in. CMake does the building; scripts/ installs what is missing.

# The nodes' processor. On x86-64 it may be aarch64, which builds into build/aarch64.
ARCH = $(shell uname -m)
CROSS = $(filter-out $(shell uname -m),$(ARCH))
BUILD ?= build$(CROSS:%=/%)
PREFIX ?= /usr/local
# Lists such as '80;90a' and 'gfx942', or none. data/architectures.yaml says what all is.
CUDA_ARCHS ?= all
HIP_ARCHS ?= all
JOBS ?= $(shell nproc)
ARGS ?=
# For portable, deb and image: 1 brings this machine's cuBLASLt and NCCL, and a folder those in it.
LIBRARIES ?=
# The image's name. Without a tag it gets Assay's version.
IMAGE ?= localhost/assay

CONFIGURE = cmake -S . -G Ninja --log-level=WARNING
ARCHS = -DASSAY_CUDA_ARCHS='$(CUDA_ARCHS)' -DASSAY_HIP_ARCHS='$(HIP_ARCHS)'
SETUP = scripts/setup.sh

.PHONY: all run cutlass test test-all lint portable deb image install uninstall clean test-builds

ifeq ($(CROSS),aarch64)
export QEMU_LD_PREFIX = $(abspath $(BUILD))/sysroot
export EMULATOR = qemu-aarch64
export DEB_HOST_ARCH = arm64
export CMAKE_TOOLCHAIN_FILE = $(CURDIR)/cmake/aarch64.cmake
CONFIGURE += -DSYSROOT=$(QEMU_LD_PREFIX)
else ifneq ($(CROSS),)
$(error ARCH is $(ARCH): expected aarch64 or $(shell uname -m))
endif

all:
	@$(SETUP) build $(CROSS)
	@$(if $(CROSS),scripts/sysroot.sh $(QEMU_LD_PREFIX))
	@$(CONFIGURE) -B $(BUILD) $(ARCHS) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS) --target assay

run: all
	@$(SETUP) run
	$(BUILD)/assay run $(ARGS)

# The optional plug-in of `assay gemm`. It takes long; docs/gemm.md says how to build less.
cutlass:
	@$(SETUP) build
	@JOBS=$(JOBS) scripts/cutlass.sh $(BUILD) $(CUTLASS_FLAGS)

# No test here needs a GPU, so the device code is compiled once, for one architecture.
test: CUDA_ARCHS = 90a
test: HIP_ARCHS = gfx942
test: test-builds
	@scripts/test.sh $(BUILD)

# Also every architecture, the builds without CUDA and for Arm, and the slow tests.
test-all: test-builds
	@$(CONFIGURE) -B $(BUILD)/no-cuda -DASSAY_CUDA=OFF -DASSAY_HIP_ARCHS=none
	@cmake --build $(BUILD)/no-cuda -j $(JOBS)
	@ASSAY_NO_CUDA_BUILD=$(BUILD)/no-cuda scripts/test.sh $(BUILD) all
	@$(SETUP) all aarch64
	@ASSAY_BUILD=$(BUILD) .venv/bin/pytest -q tests/all

test-builds:
	@$(SETUP) build run test amd
	@$(CONFIGURE) -B $(BUILD) -DASSAY_TESTS=ON $(ARCHS) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS)
	@$(CONFIGURE) -B $(BUILD)/sanitize -DASSAY_TESTS=ON -DASSAY_SANITIZE=ON -DASSAY_CUDA_ARCHS=none \
		-DASSAY_HIP_ARCHS='$(HIP_ARCHS)' -DASSAY_HIP_KERNELS=$(abspath $(BUILD))/kernels
	@cmake --build $(BUILD)/sanitize -j $(JOBS)

lint:
	@$(SETUP) build lint
	@test -f $(BUILD)/tests/CTestTestfile.cmake || $(CONFIGURE) -B $(BUILD) -DASSAY_TESTS=ON
	@scripts/lint.sh $(BUILD)

portable:
	@$(SETUP) amd
	@$(MAKE) --no-print-directory all
	@rm -rf $(BUILD)/portable
	@WITH_TESTS=0 LIBRARIES='$(LIBRARIES)' scripts/portable.sh $(BUILD) $(BUILD)/portable/assay
	@tar -C $(BUILD)/portable --owner=0 --group=0 -czf $(BUILD)/assay-portable.tar.gz assay
	@echo "Made $(BUILD)/portable/assay and $(BUILD)/assay-portable.tar.gz"

deb: portable
	@packaging/deb.sh $(BUILD)/portable/assay $(BUILD)

image: portable
	@packaging/image.sh $(BUILD)/portable/assay $(BUILD)/assay-image.tar '$(IMAGE)'

install: all
	cmake --install $(BUILD) --prefix '$(PREFIX)'
	@rm -f $(BUILD)/install_manifest.txt # left by sudo, it would stop the next installation

uninstall:
	cd '$(DESTDIR)$(PREFIX)' && rm -rf bin/assay lib/assay share/assay share/doc/assay \
		share/man/man1/assay.1 share/bash-completion/completions/assay \
		share/zsh/site-functions/_assay share/fish/vendor_completions.d/assay.fish

clean:
	rm -rf $(BUILD)
