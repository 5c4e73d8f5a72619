// Streams, memory, cuBLAS and error reports round the kernels of this folder.
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/cuda/dense_operations.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/cuda/kernel_list.h"
#include "kernels/cuda/memory_meter.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/pinned_memory.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/recorded_work.h"
#include "kernels/cuda/sort.h"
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

// Names a chunk of the host's calls for a profiler.
class Stage {
 public:
  explicit Stage(const char* name) { nvtxRangePushA(name); }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { nvtxRangePop(); }
};

// The back end's own device memory.
struct DeviceState {
  cuda::CheckScratch check;
  uint32_t not_finite;  // From a layer to the loss of the same batch.
};

// While this thread records a graph, its failures go here: they need not recur without the graph.
thread_local std::string* recording_failure = nullptr;

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(int ordinal, Precision precision, CudaOptions options)
      : ordinal_(ordinal), precision_(precision), options_(std::move(options)), meter_(ordinal) {}

  ~CudaBackend() override {
    cudaSetDevice(ordinal_);
    state_.reset();
    for (cudaStream_t stream : streams_) {
      if (stream != nullptr) cudaStreamDestroy(stream);
    }
  }

  absl::Status Open() {
    if (!Check(cudaSetDevice(ordinal_), "opening the GPU") ||
        !Check(cudaGetDeviceProperties(&properties_, ordinal_), "reading its properties") ||
        !Check(meter_.ChargeContext(), "creating a context")) {
      return FirstFailure();
    }
    if (!Facts().has_bf16() && precision_ == Precision::kBf16) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "GPU %d, %s, cannot multiply in bfloat16, which came with Ampere; leave out `precision=bf16`",
          ordinal_, properties_.name));
    }
    if (!Facts().has_bf16()) precision_ = Precision::kFp32;
    absl::Status status;
    meter_.Charge(kCublasCodeBytes, [&] { status = StartLibraries(); });
    return status;
  }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string Describe() const override {
    return absl::StrFormat("GPU %d, %s, %s", ordinal_, properties_.name, NameOf(precision_));
  }
  GpuFacts Facts() const override {
    GpuFacts facts{.name = properties_.name,
                   .compute_capability = 10 * properties_.major + properties_.minor,
                   .cublas_version = static_cast<int>(cublasLtGetVersion()),
                   .algorithms = products_.counts()};
    cudaDriverGetVersion(&facts.driver_version);
    cudaRuntimeGetVersion(&facts.runtime_version);
    return facts;
  }
  absl::StatusOr<DeviceMemory> MeasureMemory() override {
    DeviceMemory memory;
    Select();
    if (!Check(meter_.Measure(memory), "measuring memory")) return FirstFailure();
    return memory;
  }
  void Charge(absl::FunctionRef<void()> work) override {
    Select();
    meter_.Charge(SIZE_MAX, work);
  }

  absl::StatusOr<Allocation> AllocateDevice(size_t bytes, bool zeroed) override {
    void* pointer = nullptr;
    Select();
    constexpr size_t kPageBytes = 2 << 20;
    cudaError_t error = cudaSuccess;
    const size_t charged =
        meter_.Charge(RoundUp(bytes, kPageBytes), [&] { error = cudaMalloc(&pointer, bytes); });
    if (error != cudaSuccess) return AllocationFailure(error, bytes, "GPU memory");
    Allocation allocation(pointer, [this, charged](void* memory) {
      Select();
      cudaFree(memory);
      meter_.Refund(charged);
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
    const cudaError_t error = pinned_.Allocate(bytes, &pointer);
    if (error != cudaSuccess) return AllocationFailure(error, bytes, "pinned host memory");
    return Allocation(pointer, [this](void* memory) {
      Finish().IgnoreError();  // After a failure, a copy may still be queued.
      pinned_.Free(memory);
    });
  }
  void Copy(Stream stream, void* to, const void* from, size_t bytes) override {
    Check(pinned_.Copy(On(stream), to, from, bytes), "copying");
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
    auto& graph = static_cast<cuda::RecordedWork&>(*recording);
    if (UsesGraphs(stream) && graph.IsWorthRecording(key) &&
        (graph.Holds(key) || RecordGraph(stream, graph, key, work))) {
      Check(graph.Launch(On(stream)), "launching a graph");
    } else {
      work();
    }
  }

  void GroupKeys(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                 const KeyGroups& groups, std::span<uint64_t> scratch) override {
    const Stage stage("group keys");
    Check(cuda::GroupKeys(On(Stream::kKeys), tables, rules, batch, groups, scratch.data(), scratch.size()),
          "sorting keys");
  }
  void RouteKeys(const Routing& op, const KeyBatch& batch, std::span<uint64_t> scratch) override {
    const Stage stage("route keys");
    Check(cuda::RouteKeys(On(Stream::kKeys), op, batch, scratch.data(), scratch.size()), "routing keys");
  }
  void ListRequests(const RequestListing& op) override {
    Check(cuda::ListRequests(On(Stream::kKeys), op), "listing requests");
  }
  void ListReplicas(const ReplicaListing& op, std::span<uint64_t> /*scratch*/) override {
    Check(cuda::ListReplicas(On(Stream::kKeys), op), "listing replicated rows");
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
  void SelectAlgorithms(absl::FunctionRef<void()> layers) override {
    const Stage stage("select algorithms");
    Select();
    is_selecting_ = true;
    meter_.Charge(kCublasCodeBytes, layers);
    is_selecting_ = false;
  }
  void Forward(const LayerForward& op) override {
    const Stage stage("layer");
    const void* bias = op.output.is_bf16 ? static_cast<const void*>(op.rounded_bias) : op.bias;
    const cuda::Product product{op.input, false, op.weights, false, op.output};
    const bool is_relu = op.negative_slope == kRelu;
    if (op.signs != nullptr && options_.uses_gradient_epilogues) {
      has_signs_[op.signs] =
          bias != nullptr && is_relu && Fuses(product, {CUBLASLT_EPILOGUE_RELU_AUX_BIAS, bias, op.signs});
      if (has_signs_[op.signs]) return FlagNotFinite(op);
    }
    if (bias != nullptr && (is_relu || op.negative_slope == kNoActivation) &&
        Fuses(product, {is_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS, bias})) {
      if (is_relu) FlagNotFinite(op);
      return;
    }
    Multiply(product);
    Check(cuda::Activate(On(Stream::kCompute), op.output, op.bias, op.negative_slope, {}),
          "applying an activation");
  }
  void InputGradient(const LayerInputGradient& op) override {
    const Stage stage("input gradient");
    const cuda::Product product{op.output_gradient, false, op.weights, true,
                                op.input_gradient,  {},    op.earlier};
    summed_bias_gradient_ = nullptr;
    if (has_signs_[op.input_signs] && Fuses(product, {CUBLASLT_EPILOGUE_DRELU, nullptr, op.input_signs}))
      return;
    Multiply(product);
    const float slope = op.input_negative_slope;
    if (slope != kNoActivation) summed_bias_gradient_ = op.next_bias_gradient;
    Check(summed_bias_gradient_ == nullptr
              ? cuda::Activate(On(Stream::kCompute), op.input_gradient, nullptr, slope, op.input)
              : cuda::SumColumns(On(Stream::kCompute), op.input_gradient, op.input, slope,
                                 op.next_bias_gradient, op.scratch),
          "passing a gradient through an activation");
  }
  void WeightGradient(const LayerWeightGradient& op) override {
    const Stage stage("weight gradient");
    const cuda::Product product{op.input, true, op.output_gradient, false, op.weight_gradient};
    const bool is_summed = op.bias_gradient == std::exchange(summed_bias_gradient_, nullptr);
    if (op.bias_gradient == nullptr || is_summed) return Multiply(product);
    if (options_.uses_gradient_epilogues && Fuses(product, {CUBLASLT_EPILOGUE_BGRADA, op.bias_gradient}))
      return;
    Multiply(product);
    Check(cuda::SumColumns(On(Stream::kCompute), op.output_gradient, {}, kNoActivation, op.bias_gradient,
                           op.scratch),
          "summing a bias gradient");
  }
  void Convert(LayerInput from, LayerOutput to) override {
    Check(cuda::Convert(On(Stream::kCompute), from, to), "converting values");
  }
  void Dropout(const DropoutOperands& op) override {
    Check(cuda::Dropout(On(Stream::kCompute), op), "applying dropout");
  }
  void Interact(const Entrywise& op) override {
    Check(cuda::Interact(On(Stream::kCompute), op), "combining activations");
  }
  void Interact(const ProductGradients& op) override {
    Check(cuda::Interact(On(Stream::kCompute), op), "passing a gradient through a product");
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
  void Tally(const ScoredExamples& op, BatchTotals* totals) override {
    Check(cuda::Tally(On(Stream::kCompute), op, totals), "adding up a batch's metrics");
  }
  void ListScores(const ScoreListing& op) override {
    Check(cuda::ListScores(On(Stream::kCompute), op), "listing scores");
  }
  void MergeScores(const ScoreMerge& op, std::span<uint64_t> scratch) override {
    Check(cuda::MergeScores(On(Stream::kCompute), op, scratch.data(), scratch.size()), "merging scores");
  }
  void Loss(const LossOperands& op) override {
    const Stage stage("loss");
    Check(cuda::Loss(On(Stream::kCompute), op, &state()->not_finite), "computing the loss");
    if (!std::exchange(may_be_flagged_, false)) return;
    Check(cudaMemsetAsync(&state()->not_finite, 0, sizeof(uint32_t), On(Stream::kCompute)),
          "clearing memory");
  }
  void UpdateDense(const UpdateRule& rule, const DenseParameters& parameters) override {
    const Stage stage("update layers");
    Check(cuda::UpdateDense(On(Stream::kCompute), rule, parameters), "updating the layers");
  }

 private:
  // The current device belongs to the thread, and any thread of the pool may call.
  void Select() { Check(cudaSetDevice(ordinal_), "selecting the GPU"); }

  DeviceState* state() const { return static_cast<DeviceState*>(state_.get()); }

  absl::Status StartLibraries() {
    for (cudaStream_t& stream : streams_) {
      if (!Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"))
        return FirstFailure();
    }
    constexpr size_t kSortWords = GroupingScratchWords(DeviceKind::kCuda, cuda::kKeysToLoadSort);
    absl::StatusOr<Allocation> own = AllocateDevice(sizeof(DeviceState), true);
    const absl::StatusOr<Allocation> scratch = AllocateDevice(kSortWords * sizeof(uint64_t), true);
    if (!own.ok() || !scratch.ok()) return own.ok() ? scratch.status() : own.status();
    state_ = *std::move(own);
    Check(cuda::LoadListedKernels(), "loading kernels");
    Check(cuda::LoadSortKernels(On(Stream::kKeys), static_cast<uint64_t*>(scratch->get()), kSortWords),
          "loading kernels");
    Check(products_.Open(precision_ != Precision::kFp32, &state()->check), "starting cuBLAS");
    return Finish();
  }

  bool UsesGraphs(Stream stream) {
    std::unique_lock lock(mutex_);
    if (options_.uses_graphs || stream != Stream::kCompute || graph_failure_.empty())
      return options_.uses_graphs;
    const std::string cause = std::exchange(graph_failure_, "");
    lock.unlock();
    if (options_.on_graph_failure) options_.on_graph_failure(cause);
    return false;
  }

  // False, with nothing queued, if that fails. No more graphs are then tried.
  bool RecordGraph(Stream stream, cuda::RecordedWork& graph, const WorkKey& key,
                   absl::FunctionRef<void()> work) {
    std::string failure;
    recording_failure = &failure;
    Check(graph.Record(On(stream), key, work), "recording");
    recording_failure = nullptr;
    if (failure.empty()) return true;
    cudaGetLastError();  // Or the next launch would be blamed.
    const std::lock_guard lock(mutex_);
    if (std::exchange(options_.uses_graphs, false)) graph_failure_ = failure;
    return false;
  }

  void FlagNotFinite(const LayerForward& op) {
    if (is_selecting_) return;
    may_be_flagged_ = true;
    Check(cuda::FlagNotFinite(On(Stream::kCompute), op, &state()->not_finite), "checking a layer's values");
  }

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

  void Multiply(const cuda::Product& product) { Fuses(product, {}); }

  // False, with nothing queued, if cuBLAS has no right algorithm for that.
  bool Fuses(cuda::Product product, cuda::Epilogue epilogue) {
    if (epilogue.kind != CUBLASLT_EPILOGUE_DEFAULT && !options_.uses_epilogues) return false;
    product.epilogue = epilogue;
    if (is_selecting_ && !FirstFailure().ok()) return true;
    const absl::StatusOr<bool> is_done = is_selecting_ ? products_.Select(On(Stream::kCompute), product)
                                                       : products_.Multiply(On(Stream::kCompute), product);
    if (!is_done.ok())
      Fail(is_selecting_ ? "checking its products" : "multiplying matrices",
           std::string(is_done.status().message()));
    return is_done.value_or(true);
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
    if (recording_failure != nullptr) {
      if (recording_failure->empty()) *recording_failure = cause;
      return;
    }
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
  CudaOptions options_;
  std::string graph_failure_;  // Until it has been told.
  cudaDeviceProp properties_{};
  cuda::MemoryMeter meter_;
  cuda::PinnedMemory pinned_;
  Allocation state_;
  std::array<cudaStream_t, 2> streams_{};
  cuda::Products products_;
  std::map<const float*, bool> has_signs_;       // Whether the last layer that was given them filled them.
  const float* summed_bias_gradient_ = nullptr;  // By the last InputGradient, for the next WeightGradient.
  bool is_selecting_ = false;
  bool may_be_flagged_ = false;
  Waiter waiter_;
  std::mutex mutex_;
  absl::Status failure_;
};

}  // namespace

void TesseraCreateCudaBackend(int ordinal, Precision precision, const CudaOptions* options,
                              absl::StatusOr<std::unique_ptr<Backend>>* result) {
  auto backend = std::make_unique<CudaBackend>(ordinal, precision, *options);
  if (const absl::Status status = backend->Open(); !status.ok()) {
    *result = status;
  } else {
    *result = std::move(backend);
  }
}

}  // namespace tessera
