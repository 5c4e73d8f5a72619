// Streams, memory, cuBLAS and error reports round the kernels of this folder.
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/cuda/dense_operations.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/recorded_work.h"
#include "kernels/cuda_plugin.h"

namespace tessera {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(cudaEvent_t event) : event_(event) {}
  ~CudaEvent() override { cudaEventDestroy(event_); }
  static cudaEvent_t Of(Event& event) { return static_cast<CudaEvent&>(event).event_; }

 private:
  cudaEvent_t event_;
};

// Names a stretch of the host's calls for a profiler.
class Stage {
 public:
  explicit Stage(const char* name) { nvtxRangePushA(name); }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { nvtxRangePop(); }
};

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(int ordinal, Precision precision) : ordinal_(ordinal), precision_(precision) {}

  ~CudaBackend() override {
    cudaSetDevice(ordinal_);
    for (cudaStream_t stream : streams_) {
      if (stream != nullptr) cudaStreamDestroy(stream);
    }
  }

  absl::Status Open() {
    size_t total = 0;
    if (!Check(cudaSetDevice(ordinal_), "opening the GPU") ||
        !Check(cudaGetDeviceProperties(&properties_, ordinal_), "reading its properties") ||
        !Check(cudaMemGetInfo(&free_at_start_, &total), "creating a context")) {
      return FirstFailure();
    }
    // What is in use by now is our context and other processes, which CUDA does not tell apart.
    context_bytes_ = std::min(total - free_at_start_, kCudaContextBytes);
    if (properties_.major < 8 && precision_ == Precision::kBf16) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "GPU %d, %s, cannot multiply in bfloat16, which came with Ampere; leave out --precision bf16",
          ordinal_, properties_.name));
    }
    if (properties_.major < 8) precision_ = Precision::kFp32;  // No TF32 before Ampere.
    for (cudaStream_t& stream : streams_) {
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    }
    Check(products_.Open(precision_ != Precision::kFp32), "starting cuBLAS");
    return FirstFailure();
  }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string Describe() const override {
    constexpr std::array kNames = {"FP32", "TF32", "BF16"};
    return absl::StrFormat("GPU %d, %s, %s", ordinal_, properties_.name,
                           kNames.at(static_cast<size_t>(precision_)));
  }
  absl::StatusOr<DeviceMemory> MeasureMemory() override {
    DeviceMemory memory;
    Select();
    if (!Check(cudaMemGetInfo(&memory.free, &memory.total), "measuring memory")) return FirstFailure();
    memory.held = context_bytes_ + free_at_start_ - std::min(free_at_start_, memory.free);
    return memory;
  }

  absl::StatusOr<Allocation> AllocateDevice(size_t bytes, bool zeroed) override {
    void* pointer = nullptr;
    Select();
    const cudaError_t error = cudaMalloc(&pointer, bytes);
    if (error != cudaSuccess) return AllocationFailure(error, bytes, "GPU memory");
    Allocation allocation(pointer, [this](void* memory) {
      Select();
      cudaFree(memory);
    });
    if (zeroed) {
      Check(cudaMemsetAsync(pointer, 0, bytes, On(Stream::kCompute)), "clearing memory");
      if (absl::Status status = Finish(); !status.ok()) return status;
    }
    return allocation;
  }
  absl::StatusOr<Allocation> AllocateStaging(size_t bytes) override {
    void* pointer = nullptr;
    Select();
    const cudaError_t error = cudaHostAlloc(&pointer, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
    if (error != cudaSuccess) return AllocationFailure(error, bytes, "pinned host memory");
    return Allocation(pointer, [this](void* memory) {
      Finish().IgnoreError();  // After a failure, a copy may still be queued.
      cudaFreeHost(memory);
    });
  }
  void Copy(Stream stream, void* to, const void* from, size_t bytes) override {
    if (bytes > 0) Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, On(stream)), "copying");
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    cudaEvent_t event = nullptr;
    Select();
    // A thread that spun while waiting would take a core from the reader.
    if (!Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
               "creating an event")) {
      return FirstFailure();
    }
    return std::make_unique<CudaEvent>(event);
  }
  void Record(Stream stream, Event& event) override {
    Check(cudaEventRecord(CudaEvent::Of(event), On(stream)), "recording an event");
  }
  void Await(Stream stream, Event& event) override {
    Check(cudaStreamWaitEvent(On(stream), CudaEvent::Of(event), 0), "ordering streams");
  }
  absl::Status Wait(Event& event) override {
    Select();
    return WaitFor(CudaEvent::Of(event), cudaEventQuery, cudaEventSynchronize);
  }
  absl::Status Finish() override {
    WaitFor(On(Stream::kKeys), cudaStreamQuery, cudaStreamSynchronize).IgnoreError();  // It is kept.
    return WaitFor(On(Stream::kCompute), cudaStreamQuery, cudaStreamSynchronize);
  }

  cudaStream_t On(Stream stream) override {
    Select();
    return streams_[static_cast<size_t>(stream)];
  }
  void WaitThrough(Waiter waiter) override { waiter_ = std::move(waiter); }

  void LaunchTogether(Stream stream, std::unique_ptr<Recording>& recording, const WorkKey& key,
                      absl::FunctionRef<void()> work) override {
    const Stage stage(stream == Stream::kKeys ? "keys" : "step");
    if (recording == nullptr) recording = std::make_unique<cuda::RecordedWork>();
    Check(static_cast<cuda::RecordedWork&>(*recording).Launch(On(stream), key, work), "launching a graph");
  }

  void GroupKeys(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                 const KeyGroups& groups, std::span<uint64_t> scratch) override {
    const Stage stage("group keys");
    Check(cuda::GroupKeys(On(Stream::kKeys), tables, rules, batch, groups, scratch.data(), scratch.size()),
          "sorting keys");
  }
  void CreateRows(const TableSet& tables, const RowRules& rules, std::span<const NewRow> rows) override {
    Check(cuda::CreateRows(On(Stream::kKeys), tables, rules, rows.data(), std::ssize(rows)), "creating rows");
  }
  void CopyRows(const RowCopies& copies) override {
    const Stage stage("move rows");
    Check(cuda::CopyRows(On(Stream::kKeys), copies), "moving rows between tiers");
  }
  void ApplyBlends(const BlendOperands& op) override {
    Check(cuda::ApplyBlends(On(Stream::kCompute), op), "combining embeddings");
  }
  void Pool(const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) override {
    const Stage stage("pool");
    Check(cuda::Pool(On(Stream::kCompute), tables, batch, op), "pooling rows");
  }
  void Gather(const TableSet& tables, const KeyBatch& requests, float* replies) override {
    const Stage stage("gather");
    Check(cuda::Gather(On(Stream::kCompute), tables, requests, replies), "gathering rows");
  }
  void Clear(std::span<float> values) override {
    if (values.empty()) return;
    Check(cudaMemsetAsync(values.data(), 0, values.size_bytes(), On(Stream::kCompute)), "clearing memory");
  }
  void UpdateRows(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                  const KeyGroups& groups, const RowGradients& gradients, float* scratch) override {
    const Stage stage("update rows");
    Check(cuda::UpdateRows(On(Stream::kCompute), tables, rules, batch, groups, gradients, scratch),
          "updating rows");
  }
  void ReadRows(const TableSet& tables, int table, const uint64_t* keys, Matrix<float> rows) override {
    Check(cuda::ReadRows(On(Stream::kCompute), tables, table, keys, rows), "reading rows");
  }
  void InsertRows(const TableSet& tables, int table, const uint64_t* keys,
                  Matrix<const float> rows) override {
    Check(cuda::InsertRows(On(Stream::kCompute), tables, table, keys, rows), "inserting rows");
  }

  void SetMatrixWorkspace(std::span<std::byte> workspace) override { products_.SetWorkspace(workspace); }
  void Forward(const LayerForward& op) override {
    const Stage stage("layer");
    const void* bias = op.output.is_bf16 ? static_cast<const void*>(op.rounded_bias) : op.bias;
    const cuda::Product product{op.input, false, op.weights, false, op.output};
    const bool is_relu = op.negative_slope == kRelu;
    if (op.signs != nullptr) {
      has_signs_[op.signs] =
          bias != nullptr && is_relu && Fuses(product, {CUBLASLT_EPILOGUE_RELU_AUX_BIAS, bias, op.signs});
      if (has_signs_[op.signs]) return;
    }
    if (bias != nullptr && (is_relu || op.negative_slope == kNoActivation) &&
        Fuses(product, {is_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS, bias})) {
      return;
    }
    Multiply(product);
    Check(cuda::Activate(On(Stream::kCompute), op.output, op.bias, op.negative_slope, {}),
          "applying an activation");
  }
  void InputGradient(const LayerInputGradient& op) override {
    const Stage stage("input gradient");
    const cuda::Product product{op.output_gradient, false, op.weights, true, op.input_gradient};
    if (has_signs_[op.input_signs] && Fuses(product, {CUBLASLT_EPILOGUE_DRELU, nullptr, op.input_signs}))
      return;
    Multiply(product);
    Check(cuda::Activate(On(Stream::kCompute), op.input_gradient, nullptr, op.input_negative_slope, op.input),
          "passing a gradient through an activation");
  }
  void WeightGradient(const LayerWeightGradient& op) override {
    const Stage stage("weight gradient");
    const cuda::Product product{op.input, true, op.output_gradient, false, op.weight_gradient};
    if (op.bias_gradient != nullptr && Fuses(product, {CUBLASLT_EPILOGUE_BGRADA, op.bias_gradient})) return;
    Multiply(product);
    if (op.bias_gradient == nullptr) return;
    Check(cuda::SumColumns(On(Stream::kCompute), op.output_gradient, op.bias_gradient, op.scratch),
          "summing a bias gradient");
  }
  void Round(Matrix<const float> from, Matrix<Bf16> to) override {
    Check(cuda::Round(On(Stream::kCompute), from, to), "rounding to bfloat16");
  }
  void Dropout(const DropoutOperands& op) override {
    Check(cuda::Dropout(On(Stream::kCompute), op), "applying dropout");
  }
  void Interact(const Entrywise& op) override {
    Check(cuda::Interact(On(Stream::kCompute), op), "combining activations");
  }
  void Interact(const PairSums& op) override {
    Check(cuda::Interact(On(Stream::kCompute), op), "summing pairs of embeddings");
  }
  void Interact(const PairDots& op) override {
    Check(cuda::Interact(On(Stream::kCompute), op), "multiplying pairs of embeddings");
  }
  void SplitClassWeights(const ClassWeightSplit& op) override {
    Check(cuda::SplitClassWeights(On(Stream::kCompute), op), "summing the classes' weights");
  }
  void LimitLength(const LengthLimit& op) override {
    Check(cuda::LimitLength(On(Stream::kCompute), op), "clipping a gradient");
  }
  void Loss(const LossOperands& op) override {
    const Stage stage("loss");
    Check(cuda::Loss(On(Stream::kCompute), op), "computing the loss");
  }
  void UpdateDense(const UpdateRule& rule, const DenseParameters& parameters) override {
    const Stage stage("update layers");
    Check(cuda::UpdateDense(On(Stream::kCompute), rule, parameters), "updating the layers");
  }

 private:
  // The current device belongs to the thread, and any thread of the pool may call.
  void Select() { Check(cudaSetDevice(ordinal_), "selecting the GPU"); }

  template <typename Work>
  absl::Status WaitFor(Work work, cudaError_t (*query)(Work), cudaError_t (*block)(Work)) {
    constexpr const char* kDoing = "running queued work";
    if (!waiter_) {
      Check(block(work), kDoing);
      return FirstFailure();
    }
    const absl::Status status = waiter_([&]() -> absl::StatusOr<bool> {
      const cudaError_t state = query(work);
      if (state == cudaErrorNotReady) {
        cudaGetLastError();  // Or the next launch would be blamed.
      } else {
        Check(state, kDoing);
      }
      if (absl::Status failure = FirstFailure(); !failure.ok()) return failure;
      return state == cudaSuccess;
    });
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
    return failure_;
  }

  void Multiply(const cuda::Product& product) {
    Check(products_.Multiply(On(Stream::kCompute), product), "multiplying matrices");
  }

  // False, with nothing queued, if cuBLAS has no algorithm for that.
  bool Fuses(cuda::Product product, cuda::Epilogue epilogue) {
    product.epilogue = epilogue;
    const cublasStatus_t status = products_.Multiply(On(Stream::kCompute), product);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
    Check(status, "multiplying matrices");
    return true;
  }

  bool Check(cudaError_t error, const char* doing) {
    if (error == cudaSuccess) return true;
    const bool unsupported =
        error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion;
    Fail(doing, absl::StrCat(cudaGetErrorString(error),
                             unsupported ? absl::StrFormat("; build with -DCMAKE_CUDA_ARCHITECTURES=%d%d",
                                                           properties_.major, properties_.minor)
                                         : ""));
    return false;
  }
  bool Check(cublasStatus_t status, const char* doing) {
    if (status != CUBLAS_STATUS_SUCCESS) Fail(doing, cublasLtGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
  }
  void Fail(const char* doing, const std::string& cause) {
    const std::lock_guard lock(mutex_);
    failure_.Update(
        absl::InternalError(absl::StrFormat("GPU %d failed while %s: %s", ordinal_, doing, cause)));
  }
  absl::Status FirstFailure() {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  absl::Status AllocationFailure(cudaError_t error, size_t bytes, const char* what) {
    cudaGetLastError();  // Or the next launch would be blamed.
    if (error != cudaErrorMemoryAllocation) {
      Check(error, "allocating");
      return FirstFailure();
    }
    return absl::ResourceExhaustedError(absl::StrFormat(
        "GPU %d could not get %d bytes of %s; another process may have taken it since the job was planned",
        ordinal_, bytes, what));
  }

  const int ordinal_;
  Precision precision_;
  cudaDeviceProp properties_{};
  size_t free_at_start_ = 0;
  size_t context_bytes_ = 0;
  std::array<cudaStream_t, 2> streams_{};
  cuda::Products products_;
  std::map<const float*, bool> has_signs_;  // Whether the last layer that was given them filled them.
  Waiter waiter_;
  std::mutex mutex_;
  absl::Status failure_;
};

}  // namespace

void TesseraCreateCudaBackend(int ordinal, Precision precision,
                              absl::StatusOr<std::unique_ptr<Backend>>* result) {
  auto backend = std::make_unique<CudaBackend>(ordinal, precision);
  if (const absl::Status status = backend->Open(); !status.ok()) {
    *result = status;
  } else {
    *result = std::move(backend);
  }
}

}  // namespace tessera
