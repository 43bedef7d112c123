// The part of the CUDA driver that an export and the C++ example use. Device memory is host memory.
// Every call that matters goes to a listener, as a line of JSON, and returns what the listener does.
#include <cuda.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int (*mock_listener)(const char* call);
int mock_capability = 90;

static CUresult tell(const char* format, ...) {
  char call[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(call, sizeof call, format, arguments);
  va_end(arguments);
  return mock_listener ? mock_listener(call) : CUDA_SUCCESS;
}

// A JSON list, which lasts until the end of the block.
#define LIST(items, count)                                                                          \
  ({                                                                                                \
    char* text = alloca(160);                                                                       \
    strcpy(text, "[");                                                                              \
    for (int i = 0; i < (int)(count); ++i) sprintf(text + strlen(text), ",%ld" + !i, (long)items[i]); \
    strcat(text, "]");                                                                              \
  })

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return *context = NULL, 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuCtxGetDevice(CUdevice* device) { return *device = 0; }
CUresult cuStreamSynchronize(CUstream stream) { return 0; }
CUresult cuGetErrorString(CUresult error, const char** text) { return *text = "the driver's words", 0; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? mock_capability / 10 : mock_capability % 10;
  return 0;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return posix_memalign((void**)address, 256, bytes); }
CUresult cuMemFree(CUdeviceptr address) { return free((void*)address), 0; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) { return memcpy((void*)to, from, bytes), 0; }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return memcpy(to, (void*)from, bytes), 0; }
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) { return *memory = memset(malloc(bytes), 0xff, bytes), 0; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned flags) { return *address = (CUdeviceptr)memory, 0; }
CUresult cuMemFreeHost(void* memory) { return free(memory), 0; }

// A module is its image, and a function its name.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const CUresult status = tell("[\"load\", %lu]", image);
  if (!status) *module = (CUmodule)image;
  return status;
}

CUresult cuModuleUnload(CUmodule module) { return tell("[\"unload\", %lu]", module); }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = (CUfunction)name;
  return tell("[\"find\", %lu, \"%s\"]", module, name);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return tell("[\"allow\", \"%s\", %d, %d]", function, attribute, value);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType element, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (interleave || fill) return CUDA_ERROR_INVALID_VALUE;
  return tell("[\"encode\", %lu, %lu, %d, %d, %d, %s, %s, %s, %s]", map, address, element, swizzle, promotion,
              LIST(sizes, rank), LIST(strides, rank - 1), LIST(box, rank), LIST(steps, rank));
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType element, cuuint32_t rank, void* address,
                                 const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (interleave || fill) return CUDA_ERROR_INVALID_VALUE;
  return tell("[\"encode\", %lu, %lu, %d, %d, %d, %s, %s, [%u, %u], %s, %s, %s]", map, address, element, swizzle,
              promotion, LIST(sizes, rank), LIST(strides, rank - 1), channels, pixels, LIST(steps, rank),
              LIST(lower, rank - 2), LIST(upper, rank - 2));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  unsigned cluster = 1, overlaps = 0;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttributeValue value = config->attrs[i].value;
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      cluster = value.clusterDim.x * value.clusterDim.y * value.clusterDim.z;
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      overlaps = value.programmaticStreamSerializationAllowed;
  }
  if (extra || config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ != 1)
    return CUDA_ERROR_INVALID_VALUE;
  return tell("[\"launch\", \"%s\", %u, %u, %u, %u, %u, %lu, %lu]", function, config->gridDimX, config->blockDimX, cluster,
              config->sharedMemBytes, overlaps, config->hStream, arguments[0]);
}
