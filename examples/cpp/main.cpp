// Runs a softmax, a matmul and the `leaky_gate` of blocks.yaml on the GPU, and checks each element.
// It needs only the CUDA driver and what build.sh exports.
#include <cuda.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <stdexcept>
#include <vector>

#include "kernloom.h"

namespace {

// The kernels were exported for 4096 rows, but take any number.
constexpr int ROWS = 200;

// A kl_status may be any CUresult too.
void check(kl_status status) {
  if (status != KL_SUCCESS) throw std::runtime_error(kl_describe(status));
}

class DeviceMemory {
 public:
  explicit DeviceMemory(size_t bytes) {
    if (bytes) check(cuMemAlloc(&address, bytes));
  }
  DeviceMemory(const DeviceMemory&) = delete;
  ~DeviceMemory() { cuMemFree(address); }
  void* data() const { return reinterpret_cast<void*>(address); }

 protected:
  CUdeviceptr address = 0;
};

// A matrix of bf16, with a copy on the host. It starts as noise.
class Matrix : public DeviceMemory {
 public:
  const int rows, columns;

  Matrix(int rows, int columns) : DeviceMemory(2 * rows * columns), rows(rows), columns(columns), host(rows * columns) {
    static std::mt19937 random;
    std::normal_distribution<float> normal;
    for (uint16_t& element : host) {
      const float value = normal(random);
      uint32_t bits;
      std::memcpy(&bits, &value, sizeof bits);
      element = bits >> 16;
    }
    check(cuMemcpyHtoD(address, host.data(), 2 * host.size()));
  }

  void download() { check(cuMemcpyDtoH(host.data(), address, 2 * host.size())); }

  double operator()(int row, int column) const {
    const uint32_t bits = uint32_t{host[row * columns + column]} << 16;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

 private:
  std::vector<uint16_t> host;
};

// Each element must be within bf16's rounding, and `slack`, of what `expected` gives for it.
template <class Expected>
bool report(const char* name, const kl_queue& queue, Matrix& result, double slack, Expected expected) {
  check(kl_synchronize(&queue, nullptr));
  result.download();
  int wrong = 0;
  for (int i = 0; i < result.rows; ++i)
    for (int j = 0; j < result.columns; ++j) {
      const double exact = expected(i, j);
      wrong += !(std::abs(result(i, j) - exact) <= std::abs(exact) / 256 + slack);
    }
  std::printf("%-10s %d of %d elements are wrong\n", name, wrong, result.rows * result.columns);
  return wrong == 0;
}

bool softmax(const kl_queue& queue) {
  Matrix x(ROWS, 1000), y(ROWS, 1000);
  check(kl_softmax_bf16(&queue, ROWS, x.data(), y.data()));

  std::vector<double> sums(ROWS);
  for (int i = 0; i < ROWS; ++i)
    for (int j = 0; j < x.columns; ++j) sums[i] += std::exp(x(i, j));
  return report("softmax", queue, y, 1e-7, [&](int i, int j) { return std::exp(x(i, j)) / sums[i]; });
}

bool matmul(kl_queue queue) {
  Matrix a(ROWS, 512), b(512, 256), c(ROWS, 256);
  queue.workspace_bytes = kl_matmul_bf16_workspace(queue.library, ROWS);
  const DeviceMemory workspace(queue.workspace_bytes);
  queue.workspace = workspace.data();
  check(kl_matmul_bf16(&queue, ROWS, a.data(), b.data(), c.data()));

  return report("matmul", queue, c, 1e-3, [&](int i, int j) {
    double sum = 0;
    for (int k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
    return sum;
  });
}

bool leaky_gate(const kl_queue& queue) {
  const float slope = 0.25f;
  Matrix x(ROWS, 256), g(ROWS, 256), y(ROWS, 256);
  check(kl_leaky_gate_bf16(&queue, ROWS, x.data(), g.data(), slope, y.data()));

  return report("leaky_gate", queue, y, 0, [&](int i, int j) { return x(i, j) * g(i, j) * (g(i, j) > 0 ? 1 : slope); });
}

}  // namespace

int main() try {
  CUdevice device;
  CUcontext context;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));

  kl_queue queue = {};  // the default stream, and no workspace
  check(kl_open(&queue.library));
  int failures = !softmax(queue);
  failures += !matmul(queue);
  failures += !leaky_gate(queue);
  kl_close(queue.library);
  return failures != 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
