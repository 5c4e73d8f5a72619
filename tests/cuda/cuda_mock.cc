// Preloaded in front of CUDA's libraries. It has the faults that the words of CUDA_MOCK name, and with "log"
// it lists calls in cuda.log.
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>

namespace {

constexpr size_t kNeighbourBytes = size_t{3} << 30;
constexpr size_t kMostPinnedBytes = size_t{2} << 20;

std::atomic<bool> has_context = false;
std::atomic<bool> has_neighbour = false;
std::mutex mutex;

// Calls the library's own function, whose parameters must have exactly these types.
template <typename Result = cudaError_t, typename... Arguments>
Result Real(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

bool Has(const char* word) {
  const char* words = std::getenv("CUDA_MOCK");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return words != nullptr && std::strstr(words, word) != nullptr;
}

std::ofstream& LogFile() {
  static std::ofstream file("cuda.log");
  return file;
}

template <typename... Details>
void Log(const char* call, const Details&... details) {
  if (!Has("log")) return;
  int device = 0;
  cudaGetDevice(&device);
  const std::lock_guard lock(mutex);
  std::ofstream& file = LogFile();
  file << call << ' ' << device;
  ((file << ' ' << details), ...);
  file << '\n' << std::flush;
}

void LogKernel(const char* call, const void* kernel) {
  const char* name = "";
  if (Has("log")) cudaFuncGetName(&name, kernel);
  Log(call, name);
}

const void*& FunctionOf(cudaKernel_t kernel) {
  const std::lock_guard lock(mutex);
  static std::map<cudaKernel_t, const void*> functions;
  return functions[kernel];
}

uint64_t Extent(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  uint64_t value = 0;
  cublasLtMatrixLayoutGetAttribute(layout, attribute, &value, sizeof(value), nullptr);
  return value;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier)
extern "C" {

// ---- Kernels. CUDA 13's compiler launches them through the first two ----

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  const cudaError_t error = Real(__func__, kernel, function);
  FunctionOf(*kernel) = function;
  return error;
}
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, size_t shared,
                               cudaStream_t stream) {
  LogKernel("launch", FunctionOf(kernel));
  return Real(__func__, kernel, grid, block, arguments, shared, stream);
}
cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t stream) {
  LogKernel("launch", function);
  return Real(__func__, function, grid, block, arguments, shared, stream);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  LogKernel("load", function);
  return Real(__func__, attributes, function);
}

// ---- Graphs ----

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  Log("capture");
  const cudaError_t error = Real(__func__, stream, graph);
  if (error != cudaSuccess || !Has("capture-fails")) return error;
  cudaGraphDestroy(*graph);
  *graph = nullptr;
  return cudaErrorStreamCaptureInvalidated;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return Has("instantiation-fails") ? cudaErrorMemoryAllocation : Real(__func__, executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  Log("graph");
  return Real(__func__, executable, stream);
}

// ---- Memory ----

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  if (Has("late-neighbour")) has_neighbour = true;
  if (Has("no-pinning") || (Has("small-pins") && bytes > kMostPinnedBytes)) return cudaErrorMemoryAllocation;
  return Real(__func__, pointer, bytes, flags);
}
cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  if (Has("no-pinning") || (Has("small-pins") && bytes > kMostPinnedBytes)) return cudaErrorMemoryAllocation;
  Log("pin", bytes);
  return Real(__func__, pointer, bytes, flags);
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const cudaError_t error = Real(__func__, free, total);
  if (has_neighbour) *free -= kNeighbourBytes;
  return error;
}

int nvmlInit_v2() { return Has("nvml") ? 0 : 9; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* /*bus_id*/, void** device) {
  *device = &mutex;
  return 0;
}
struct NvmlProcess {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};
int nvmlDeviceGetComputeRunningProcesses_v3(void* /*device*/, unsigned* count, NvmlProcess* processes) {
  *count = 0;
  if (has_neighbour) processes[(*count)++] = {static_cast<unsigned>(getpid()) + 1, kNeighbourBytes, 0, 0};
  size_t free = 0;
  size_t total = 0;
  if (has_context && Real("cudaMemGetInfo", &free, &total) == cudaSuccess)
    processes[(*count)++] = {static_cast<unsigned>(getpid()), total - free, 0, 0};
  return 0;
}

// ---- cuBLAS ----

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  has_context = true;
  if (Has("early-neighbour")) has_neighbour = true;
  return Real<cublasStatus_t>(__func__, handle);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  uint32_t epilogue = 0;
  cublasLtMatmulDescGetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof(epilogue),
                                 nullptr);
  const uint64_t a_columns = Extent(a_layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  Log("product", Extent(d_layout, CUBLASLT_MATRIX_LAYOUT_ROWS), Extent(d_layout, CUBLASLT_MATRIX_LAYOUT_COLS),
      Extent(a_layout, CUBLASLT_MATRIX_LAYOUT_ROWS), a_columns, epilogue);
  Log("workspace", workspace_bytes);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capture);
  if (Has("product-fails-in-capture") && capture != cudaStreamCaptureStatusNone)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  if (Has("bgrad-fails-on-one-row") && epilogue == CUBLASLT_EPILOGUE_BGRADA && a_columns == 1)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (Has("full-gpu")) return CUBLAS_STATUS_ALLOC_FAILED;
  if (Has("epilogues-fail") && epilogue != CUBLASLT_EPILOGUE_DEFAULT) return CUBLAS_STATUS_INVALID_VALUE;
  const bool is_wrong = Has("wrong-products") || (Has("wrong-drelu") && epilogue == CUBLASLT_EPILOGUE_DRELU);
  const float nearly_one = 0.999F;
  return Real<cublasStatus_t>(__func__, handle, operation, is_wrong ? &nearly_one : alpha, a, a_layout, b,
                              b_layout, beta, c, c_layout, d, d_layout, algorithm, workspace, workspace_bytes,
                              stream);
}

// ---- NCCL ----

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  Log("allreduce", count);
  return Real<ncclResult_t>(__func__, from, to, Has("short-allreduce") && count > 1 ? count - 1 : count, type,
                            op, communicator, stream);
}
ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  Log("send", count);
  return Real<ncclResult_t>(__func__, from, count, type, peer, communicator, stream);
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier)
