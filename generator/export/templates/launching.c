// ==== Loading

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define HELPER static __attribute__((unused))  // which not every export needs
#define TRY(call)                     \
  do {                                \
    const kl_status failure = (call); \
    if (failure) return failure;      \
  } while (0)

enum { PORTABLE_CLUSTER = 8, ALIGNMENT = 16, WORKSPACE_ALIGNMENT = 256 };

struct kl_library {
  int capability;
  CUmodule modules[COUNT(MODULES)];
  CUfunction functions[COUNT(ENTRIES)];
  void* mailbox;  // host memory, in which a kernel leaves the number of an alarm
  CUdeviceptr mapped_mailbox;
};

static kl_status find_capability(int* capability) {
  CUdevice device;
  int major, minor;
  TRY(cuCtxGetDevice(&device));
  TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  TRY(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  *capability = 10 * major + minor;
  for (const int* each = CAPABILITIES; *each; ++each)
    if (*each == *capability) return KL_SUCCESS;
  return KL_ERROR_DEVICE;
}

static kl_status load(kl_library* library) {
  TRY(find_capability(&library->capability));
  for (int m = 0; MODULES[m].cubin; ++m)
    if (MODULES[m].capability == library->capability) TRY(cuModuleLoadData(&library->modules[m], MODULES[m].cubin));
  for (int e = 0; ENTRIES[e].symbol; ++e) {
    const CUmodule module = library->modules[ENTRIES[e].module];
    CUfunction* function = &library->functions[e];
    if (!module) continue;
    TRY(cuModuleGetFunction(function, module, ENTRIES[e].symbol));
    if (ENTRIES[e].shared_bytes)
      TRY(cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, ENTRIES[e].shared_bytes));
    if (ENTRIES[e].cluster > PORTABLE_CLUSTER)
      TRY(cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  }
  TRY(cuMemHostAlloc(&library->mailbox, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
  memset(library->mailbox, 0, sizeof(uint32_t));
  return cuMemHostGetDevicePointer(&library->mapped_mailbox, library->mailbox, 0);
}

kl_status kl_open(kl_library** library) {
  if (!library) return KL_ERROR_NULL;
  *library = (kl_library*)calloc(1, sizeof(kl_library));
  const kl_status status = *library ? load(*library) : (kl_status)CUDA_ERROR_OUT_OF_MEMORY;
  if (status) {
    kl_close(*library);
    *library = NULL;
  }
  return status;
}

void kl_close(kl_library* library) {
  if (!library) return;
  for (int m = 0; MODULES[m].cubin; ++m)
    if (library->modules[m]) cuModuleUnload(library->modules[m]);
  if (library->mailbox) cuMemFreeHost(library->mailbox);
  free(library);
}

// ==== Errors

kl_status kl_synchronize(const kl_queue* queue, const char** message) {
  if (!queue || !queue->library) return KL_ERROR_NULL;
  TRY(cuStreamSynchronize(queue->stream));
  volatile uint32_t* mailbox = (volatile uint32_t*)queue->library->mailbox;
  const uint32_t alarm = *mailbox;
  if (!alarm) return KL_SUCCESS;
  *mailbox = 0;
  if (message) *message = ALARMS[alarm - 1];
  return KL_ERROR_KERNEL;
}

const char* kl_describe(kl_status status) {
  const char* text = NULL;
  switch (status) {
    case KL_SUCCESS: return "success";
    case KL_ERROR_NULL: return "a pointer is null";
    case KL_ERROR_DEVICE: return "nothing was exported for this GPU";
    case KL_ERROR_SIZE: return "the function does not take this n";
    case KL_ERROR_ALIGNMENT: return "an array or the workspace is not aligned to 16 bytes";
    case KL_ERROR_OVERLAP: return "a result or the workspace overlaps another array";
    case KL_ERROR_WORKSPACE: return "the workspace is too small";
    case KL_ERROR_NUMBER: return "a number is out of its range";
    case KL_ERROR_KERNEL: return "a kernel met a bad index, or an assertion of its own failed";
  }
  if (status > 0 && status <= CUDA_ERROR_UNKNOWN) cuGetErrorString((CUresult)status, &text);
  return text ? text : "an unknown status";
}

// ==== One launch

// An array as the copy engine sees it. Dimensions are innermost first.
typedef struct {
  int slot;
  CUtensorMapDataType element;
  CUtensorMapSwizzle swizzle;
  CUtensorMapL2promotion fetched;
  cuuint32_t rank;
  int64_t sizes[5], strides[4];
  cuuint32_t box[5];
  int lower[3], upper[3];  // of the windows that it unfolds, if it has `steps`
  cuuint32_t steps[3];
} Map;

// The kernel's one argument is the maps, then the slots, then the words in 32 bits each.
typedef struct {
  int entry;
  int64_t blocks;
  unsigned threads, cluster, shared_bytes;
  const Map* maps;
  int map_count;
  const int64_t* slots;
  int slot_count;
  const int64_t* words;
  int word_count;
} Launch;

static kl_status encode(CUtensorMap* encoded, const Map* map, int64_t address) {
  cuuint64_t sizes[5], strides[4];
  cuuint32_t steps[5] = {1, 1, 1, 1, 1};
  void* base = (void*)(uintptr_t)address;
  memcpy(sizes, map->sizes, sizeof sizes);
  memcpy(strides, map->strides, sizeof strides);
  if (!map->steps[0])
    return cuTensorMapEncodeTiled(encoded, map->element, map->rank, base, sizes, strides, map->box, steps,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, map->swizzle, map->fetched,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  memcpy(steps + 1, map->steps, (map->rank - 2) * sizeof *steps);
  return cuTensorMapEncodeIm2col(encoded, map->element, map->rank, base, sizes, strides, map->lower, map->upper,
                                 map->box[0], map->box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, map->swizzle,
                                 map->fetched, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// On Blackwell, the driver may set a bit in the map of a small array that makes loads fault.
// NVIDIA's release notes for driver 595.71.05 say to clear it, on that architecture only.
static void mend(CUtensorMap* encoded, const Map* map, int capability) {
  enum { SMALL_SPAN = 128 << 10, FAULTY_BIT = 85 };
  const int element_bytes = map->element == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                            : map->element == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                            : map->element == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8
                                                                             : 4;
  int64_t span = map->sizes[0] * element_bytes;
  for (cuuint32_t d = 1; d < map->rank; ++d) span += (map->sizes[d] - 1) * map->strides[d - 1];
  if (capability >= 100 && capability < 130 && span < SMALL_SPAN)
    ((unsigned char*)encoded)[FAULTY_BIT / 8] &= (unsigned char)~(1 << FAULTY_BIT % 8);
}

HELPER kl_status start(const kl_queue* queue, const Launch* launch) {
  CUtensorMap argument[MOST_ARGUMENT_BYTES / sizeof(CUtensorMap) + 2];  // aligned, and with room for padding
  memset(argument, 0, sizeof argument);
  for (int m = 0; m < launch->map_count; ++m) {
    TRY(encode(&argument[m], &launch->maps[m], launch->slots[launch->maps[m].slot]));
    mend(&argument[m], &launch->maps[m], queue->library->capability);
  }
  char* next = (char*)&argument[launch->map_count];
  for (int s = 0; s < launch->slot_count; ++s, next += 8) memcpy(next, &launch->slots[s], 8);
  for (int w = 0; w < launch->word_count; ++w, next += 4) memcpy(next, &launch->words[w], 4);  // the low half

  CUlaunchAttribute attributes[2];
  memset(attributes, 0, sizeof attributes);
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[0].value.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attributes[1].value.clusterDim.x = launch->cluster;
  attributes[1].value.clusterDim.y = attributes[1].value.clusterDim.z = 1;
  // Kernels for Hopper and later wait for their predecessor themselves.
  const unsigned attribute_count = queue->library->capability >= 90 ? 1 + (launch->cluster > 1) : 0;
  const CUlaunchConfig config = {(unsigned)launch->blocks, 1, 1, launch->threads, 1, 1, launch->shared_bytes,
                                 queue->stream, attributes, attribute_count};
  void* arguments[] = {argument};
  return cuLaunchKernelEx(&config, queue->library->functions[launch->entry], arguments, NULL);
}

// ==== One call. Its values, `v`, are its inputs, then its results, then its workspaces.

// A plan, and the GPU and the sizes that it serves.
typedef struct {
  int capability;
  int64_t least, most, step;
  int inputs, results, workspaces;
  const int* in_place;                         // pairs of an input and a result that may be it, up to a -1
  void (*measure)(int64_t n, int64_t* bytes);  // of each value that is an array
  kl_status (*start)(const kl_queue* queue, int64_t n, const int64_t* v);
} Route;

static const Route* find_route(const kl_library* library, const Route* route, int64_t n) {
  for (; route->capability; ++route)
    if (route->capability == library->capability && route->least <= n && n <= route->most &&
        (n - route->least) % route->step == 0)
      return route;
  return NULL;
}

// Lays the workspaces out from `base`, and returns their bytes.
static int64_t place_workspaces(const Route* route, const int64_t* bytes, int64_t base, int64_t* v) {
  int64_t total = 0;
  for (int w = 0, i = route->inputs + route->results; w < route->workspaces; ++w, ++i) {
    v[i] = base + total;
    total += (bytes[i] + WORKSPACE_ALIGNMENT - 1) / WORKSPACE_ALIGNMENT * WORKSPACE_ALIGNMENT;
  }
  return total;
}

static size_t workspace_of(const kl_library* library, const Route* routes, int64_t n) {
  int64_t bytes[MOST_VALUES] = {0}, v[MOST_VALUES];
  const Route* route = library ? find_route(library, routes, n) : NULL;
  if (!route) return 0;
  route->measure(n, bytes);
  return (size_t)place_workspaces(route, bytes, 0, v);
}

static int may_be_the_same(const Route* route, int input, int result) {
  for (const int* pair = route->in_place; *pair >= 0; pair += 2)
    if (pair[0] == input && pair[1] == result) return 1;
  return 0;
}

static kl_status check_arrays(const Route* route, const int64_t* v, const int64_t* bytes) {
  for (int i = 0; i < route->inputs + route->results + route->workspaces; ++i) {
    if (!bytes[i]) continue;
    if (!v[i]) return KL_ERROR_NULL;
    if (v[i] % ALIGNMENT) return KL_ERROR_ALIGNMENT;
    for (int j = 0; j < i && i >= route->inputs; ++j)
      if (bytes[j] && v[j] < v[i] + bytes[i] && v[i] < v[j] + bytes[j] && !(v[j] == v[i] && may_be_the_same(route, j, i)))
        return KL_ERROR_OVERLAP;
  }
  return KL_SUCCESS;
}

static kl_status run(const kl_queue* queue, const Route* routes, int64_t n, int64_t* v) {
  if (!queue || !queue->library) return KL_ERROR_NULL;
  const Route* route = find_route(queue->library, routes, n);
  if (!route) return KL_ERROR_SIZE;
  int64_t bytes[MOST_VALUES] = {0};
  route->measure(n, bytes);
  if ((size_t)place_workspaces(route, bytes, (int64_t)(uintptr_t)queue->workspace, v) > queue->workspace_bytes)
    return KL_ERROR_WORKSPACE;
  TRY(check_arrays(route, v, bytes));
  return route->start(queue, n, v);
}

// ==== What the launch functions are written in

HELPER int64_t bits_of_address(const void* address) { return (int64_t)(uintptr_t)address; }

HELPER int64_t bits_of_float(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

HELPER int64_t bits_of_double(double number) {
  int64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

HELPER int64_t mailbox_of(const kl_queue* queue) { return (int64_t)queue->library->mapped_mailbox; }
HELPER int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
HELPER int64_t at_most(int64_t a, int64_t limit) { return a < limit ? a : limit; }

// A kernel divides by multiplying and shifting (Granlund and Montgomery).
HELPER int64_t shift_of(int64_t divisor) {
  int shift = 0;
  while ((INT64_C(1) << shift) < divisor) ++shift;
  return shift;
}

HELPER int64_t magic_of(int64_t divisor) {
  return divisor > 1 ? (((INT64_C(1) << shift_of(divisor)) - divisor) << 32) / divisor + 1 : 1;
}
