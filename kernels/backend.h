// The device seam: everything that a training step asks of a CPU or a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/dense_operands.h"
#include "kernels/interaction_operands.h"
#include "kernels/metric_operands.h"
#include "kernels/routing_operands.h"
#include "kernels/scratch_sizes.h"
#include "kernels/sparse_operands.h"

namespace tessera {

// Work on one stream runs in order. Work on different streams may overlap unless an Event orders it.
enum class Stream : uint8_t { kKeys, kCompute };

// Of a GPU's products. With kBf16 it also takes Bf16 matrices, and multiplies floats as with kTf32.
enum class Precision : uint8_t { kFp32, kTf32, kBf16 };
inline const char* NameOf(Precision precision) {
  return std::array{"FP32", "TF32", "BF16"}.at(static_cast<size_t>(precision));
}

// Owns memory. Must not outlive the back end that made it.
using Allocation = std::unique_ptr<void, std::function<void(void*)>>;

// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
};

// What a back end keeps of work that may come again. Must not outlive it, or the memory that the work uses.
class Recording {
 public:
  virtual ~Recording() = default;
};

// Tells whether work is the same as last time.
struct WorkKey {
  int examples = 0;
  uint32_t keys = 0;
  // In the batch of all ranks.
  int first_example = 0;
  int all_examples = 0;

  bool operator==(const WorkKey&) const = default;
};

struct DeviceMemory {
  size_t total = 0;
  size_t free = 0;
  size_t held = 0;            // By this back end: its context, libraries and allocations.
  bool is_from_nvml = false;  // Otherwise `held` is by how much its own calls have lowered `free`.
  bool may_hold_more =
      false;  // They lowered it by more than was expected, which is put down to other processes.
};

// Of the algorithms that Backend::SelectAlgorithms has tried.
struct AlgorithmCounts {
  int accepted = 0;
  int rejected = 0;
  int unfused = 0;  // Shapes whose bias, ReLU or gradient of them takes a kernel of its own.
};

// Empty on a CPU. Versions are as CUDA gives them.
struct GpuFacts {
  bool has_bf16() const { return compute_capability >= 80; }  // And TF32.

  std::string name;
  int compute_capability = 0;  // Such as 90.
  int driver_version = 0;
  int runtime_version = 0;
  int cublas_version = 0;
  AlgorithmCounts algorithms;
};

// Operations are queued and may return before they have run. The first failure is kept, names its operation
// and is returned by every later Wait or Finish. Each stream takes calls from one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceKind kind() const = 0;
  virtual std::string Describe() const = 0;
  virtual GpuFacts Facts() const = 0;
  // All zero on a CPU, whose memory is the host's.
  virtual absl::StatusOr<DeviceMemory> MeasureMemory() = 0;

  // ---- Memory and order ----

  virtual absl::StatusOr<Allocation> AllocateDevice(size_t bytes, bool zeroed) = 0;
  // Host memory that Copy and CopyRows can reach without blocking.
  virtual absl::StatusOr<Allocation> AllocateStaging(size_t bytes) = 0;
  // Between device and staging memory, either way. Does nothing when both are the same place.
  virtual void Copy(Stream stream, void* to, const void* from, size_t bytes) = 0;

  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  virtual void Record(Stream stream, Event& event) = 0;
  // Holds back later work on `stream` until `event` has passed. Does not block the caller.
  virtual void Await(Stream stream, Event& event) = 0;
  virtual absl::Status Wait(Event& event) = 0;
  // Blocks until both streams are empty.
  virtual absl::Status Finish() = 0;

  // Does what `work` does, which may only queue operations on `stream`. A GPU records them in `recording`,
  // which starts as null, and launches them as one. If the key is the same as last time, it does not call
  // `work`, and if recording fails, it calls it again.
  virtual void LaunchTogether(Stream stream, std::unique_ptr<Recording>& recording, const WorkKey& key,
                              absl::FunctionRef<void()> work) = 0;

  // ---- On the key stream ----

  // Deduplicates the keys, marks their rows as changed, and creates those that are new. Reads and
  // changes no existing row, so it may run beside the step of an earlier batch. `scratch` has
  // GroupingScratchWords().
  virtual void GroupKeys(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                         const KeyGroups& groups, std::span<uint64_t> scratch) = 0;

  // For tables on several ranks. `scratch` has GroupingScratchWords() for the batch's keys, and on a CPU for
  // the requests of ListReplicas.
  virtual void RouteKeys(const Routing& op, const KeyBatch& batch, std::span<uint64_t> scratch) = 0;
  virtual void ListRequests(const RequestListing& op) = 0;
  // Gives each row the same place on all ranks, kNoKey to the other places, and this rank's requests their
  // replies.
  virtual void ListReplicas(const ReplicaListing& op, std::span<uint64_t> scratch) = 0;

  // For the slots of cached tables, which no queued step may be using.
  virtual void CreateRows(const TableSet& tables, const RowRules& rules, std::span<const NewRow> rows) = 0;
  virtual void CopyRows(const RowCopies& copies) = 0;

  // ---- On the compute stream ----

  // Looks up and pools every bag. A key without a row counts with its initial value, and gets no row.
  virtual void Pool(const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) = 0;
  // Serves what other ranks ask for. `requests` has one example, only bags, and segments: the rows of each
  // run of keys with the same segment are summed, the embedding to just before replies[segment] and the wide
  // weight to it. Keys without a row count as in Pool.
  virtual void Gather(const TableSet& tables, const KeyBatch& requests, float* replies) = 0;
  virtual void Clear(std::span<float> values) = 0;
  // Sums the gradients of each distinct row and updates it once. `scratch` has RowUpdateScratchFloats().
  virtual void UpdateRows(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                          const KeyGroups& groups, const RowGradients& gradients, float* scratch) = 0;
  // Copies the existing rows of `keys` to the packed matrix `rows`.
  virtual void ReadRows(const TableSet& tables, int table, const uint64_t* keys, Matrix<float> rows) = 0;
  // Creates or replaces the rows of `keys`, which are distinct, from `rows`.
  virtual void InsertRows(const TableSet& tables, int table, const uint64_t* keys,
                          Matrix<const float> rows) = 0;

  virtual void ApplyBlends(const BlendOperands& op) = 0;
  // Lends the layer operations MatrixWorkspaceBytes(). Call before the first of them.
  virtual void SetMatrixWorkspace(std::span<std::byte> workspace) = 0;
  // A GPU takes only layer operations of shapes that it has met in here since then. It calls `layers`, and
  // finds each operation an algorithm that is right on made-up values, which overwrite all its operands, the
  // weights too. No collective may be under way. A CPU does nothing.
  virtual void SelectAlgorithms(absl::FunctionRef<void()> layers) = 0;
  virtual void Forward(const LayerForward& op) = 0;
  virtual void InputGradient(const LayerInputGradient& op) = 0;
  virtual void WeightGradient(const LayerWeightGradient& op) = 0;
  // Copies a matrix of any width and alignment. Floats are rounded to the nearest Bf16.
  virtual void Convert(LayerInput from, LayerOutput to) = 0;
  virtual void Dropout(const DropoutOperands& op) = 0;
  virtual void Interact(const Entrywise& op) = 0;
  virtual void Interact(const ProductGradients& op) = 0;
  virtual void Interact(const PairSums& op) = 0;
  virtual void Interact(const PairDots& op) = 0;
  virtual void SplitClassWeights(const ClassWeightSplit& op) = 0;
  virtual void LimitLength(const LengthLimit& op) = 0;
  virtual void Loss(const LossOperands& op) = 0;
  // `rule` is not row-wise.
  virtual void UpdateDense(const UpdateRule& rule, const DenseParameters& parameters) = 0;

  virtual void Tally(const ScoredExamples& op, BatchTotals* totals) = 0;
  virtual void ListScores(const ScoreListing& op) = 0;
  // On a GPU, `scratch` has GroupingScratchWords() for the points.
  virtual void MergeScores(const ScoreMerge& op, std::span<uint64_t> scratch) = 0;
};

}  // namespace tessera
