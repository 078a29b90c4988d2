// The driver API's CUresult.
#pragma once

// clang-format off
#define SIM_ERRORS(X) \
  X(INVALID_VALUE, 1, "invalid argument") \
  X(OUT_OF_MEMORY, 2, "out of memory") \
  X(NOT_INITIALIZED, 3, "initialization error") \
  X(DEINITIALIZED, 4, "driver shutting down") \
  X(DEVICE_UNAVAILABLE, 46, "the device is busy or unavailable") \
  X(NO_DEVICE, 100, "no CUDA-capable device is detected") \
  X(INVALID_DEVICE, 101, "invalid device ordinal") \
  X(INVALID_CONTEXT, 201, "invalid device context") \
  X(NO_BINARY_FOR_GPU, 209, "no kernel image is available for the device") \
  X(ECC_UNCORRECTABLE, 214, "uncorrectable ECC error encountered") \
  X(INVALID_PTX, 218, "a PTX JIT compilation failed") \
  X(UNSUPPORTED_PTX_VERSION, 222, "the PTX was compiled with an unsupported toolchain") \
  X(INVALID_HANDLE, 400, "invalid resource handle") \
  X(NOT_FOUND, 500, "named symbol not found") \
  X(NOT_READY, 600, "device not ready") \
  X(ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered") \
  X(LAUNCH_OUT_OF_RESOURCES, 701, "too many resources requested for launch") \
  X(LAUNCH_TIMEOUT, 702, "the launch timed out and was terminated") \
  X(CONTEXT_IS_DESTROYED, 709, "context is destroyed") \
  X(MISALIGNED_ADDRESS, 716, "misaligned address") \
  X(LAUNCH_FAILED, 719, "unspecified launch failure") \
  X(NOT_SUPPORTED, 801, "operation not supported") \
  X(SYSTEM_DRIVER_MISMATCH, 803, "unsupported combination of display driver and CUDA driver") \
  X(UNKNOWN, 999, "unknown error")
// clang-format on

enum CUresult : int {
  CUDA_SUCCESS = 0,
#define SIM_ENUMERATOR(name, code, text) CUDA_ERROR_##name = code,
  SIM_ERRORS(SIM_ENUMERATOR)
};
