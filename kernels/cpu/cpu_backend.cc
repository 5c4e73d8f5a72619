#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "hwy/targets.h"
#include "kernels/cpu/operations.h"
#include "kernels/host_memory.h"

namespace tessera {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(ThreadPool& pool) : pool_(pool) {}

  DeviceKind kind() const override { return DeviceKind::kCpu; }
  std::string Describe() const override {
    const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    return absl::StrCat(pool_.threads(), pool_.threads() == 1 ? " thread, " : " threads, ",
                        hwy::TargetName(targets & -targets));  // The lowest bit is the best.
  }
  GpuFacts Facts() const override { return {}; }
  absl::StatusOr<DeviceMemory> MeasureMemory() override { return DeviceMemory{}; }

  absl::StatusOr<Allocation> AllocateDevice(size_t bytes, bool /*zeroed*/) override {
    return AllocateHost(bytes);
  }
  absl::StatusOr<Allocation> AllocateStaging(size_t bytes) override { return AllocateHost(bytes); }
  void Copy(Stream /*stream*/, void* to, const void* from, size_t bytes) override {
    if (to != from && bytes > 0) std::memcpy(to, from, bytes);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override { return std::make_unique<Event>(); }
  void Record(Stream /*stream*/, Event& /*event*/) override {}
  void Await(Stream /*stream*/, Event& /*event*/) override {}
  absl::Status Wait(Event& /*event*/) override { return failure_; }
  absl::Status Finish() override { return failure_; }

  void LaunchTogether(Stream /*stream*/, std::unique_ptr<Recording>& /*recording*/, const WorkKey& /*key*/,
                      absl::FunctionRef<void()> work) override {
    work();
  }

  void GroupKeys(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                 const KeyGroups& groups, std::span<uint64_t> scratch) override {
    cpu::GroupKeys(pool_, tables, rules, batch, groups, scratch);
  }
  void RouteKeys(const Routing& op, const KeyBatch& batch, std::span<uint64_t> scratch) override {
    cpu::RouteKeys(pool_, op, batch, scratch);
  }
  void ListRequests(const RequestListing& op) override { cpu::ListRequests(pool_, op); }
  void ListReplicas(const ReplicaListing& op, std::span<uint64_t> scratch) override {
    cpu::ListReplicas(pool_, op, scratch);
  }
  void CreateRows(const TableSet& tables, const RowRules& rules, std::span<const NewRow> rows) override {
    constexpr int kFloatsPerTask = 1 << 14;
    pool_.ParallelRanges(std::ssize(rows), 1 + kFloatsPerTask / (tables.max_dim + 1),
                         [&](int64_t begin, int64_t end) {
                           for (int64_t i = begin; i < end; ++i) CreateRow(tables, rules, rows[i], 0, 1);
                         });
  }
  void CopyRows(const RowCopies& /*copies*/) override { Refuse("rows to move to or from a GPU"); }
  void Pool(const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) override {
    cpu::Pool(pool_, tables, batch, op);
  }
  void Gather(const TableSet& tables, const KeyBatch& requests, float* replies) override {
    cpu::Gather(pool_, tables, requests, replies);
  }
  void Clear(std::span<float> values) override {
    constexpr int64_t kFloatsPerTask = 1 << 16;
    pool_.ParallelRanges(std::ssize(values), kFloatsPerTask, [&](int64_t begin, int64_t end) {
      std::fill(values.begin() + begin, values.begin() + end, 0.0F);
    });
  }
  void UpdateRows(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                  const KeyGroups& groups, const RowGradients& gradients, float* /*scratch*/) override {
    cpu::UpdateRows(pool_, tables, rules, batch, groups, gradients);
  }
  void ReadRows(const TableSet& tables, int index, const uint64_t* keys, Matrix<float> rows) override {
    const Table& table = tables.tables[index];
    for (int i = 0; i < rows.rows; ++i) {
      std::copy_n(tables.Row(table, tables.Slot(table, keys[i])), rows.columns, rows.Row(i));
    }
  }
  void InsertRows(const TableSet& tables, int index, const uint64_t* keys,
                  Matrix<const float> rows) override {
    const Table& table = tables.tables[index];
    for (int i = 0; i < rows.rows; ++i) {
      uint32_t& entry = tables.directory[table.first_entry + keys[i]];
      if (entry == 0) entry = ++tables.row_counts[index];
      std::copy_n(rows.Row(i), rows.columns, tables.Row(table, entry - 1));
    }
  }

  void ApplyBlends(const BlendOperands& op) override {
    constexpr int kExamplesPerTask = 128;
    pool_.ParallelRanges(op.input.rows, kExamplesPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t example = begin; example < end; ++example) {
        for (const Blend blend : std::span(op.blends, op.count)) {
          for (int c = 0; c < blend.dim; ++c) ApplyBlend(blend, op.is_backward, op.input.Row(example), c);
        }
      }
    });
  }
  void SetMatrixWorkspace(std::span<std::byte> /*workspace*/) override {}
  void SelectAlgorithms(absl::FunctionRef<void()> /*layers*/) override {}
  void Forward(const LayerForward& op) override { cpu::Forward(pool_, op); }
  void InputGradient(const LayerInputGradient& op) override { cpu::InputGradient(pool_, op); }
  void WeightGradient(const LayerWeightGradient& op) override { cpu::WeightGradient(pool_, op); }
  void Convert(LayerInput from, LayerOutput to) override {
    from.is_bf16 || to.is_bf16 ? Refuse("bfloat16 values")
                               : cpu::CopyColumns(pool_, from.As<const float>(), to.As<float>());
  }
  void Dropout(const DropoutOperands& op) override { cpu::Dropout(pool_, op); }
  void Interact(const Entrywise& op) override { cpu::Interact(pool_, op); }
  void Interact(const ProductGradients& op) override { cpu::Interact(pool_, op); }
  void Interact(const PairSums& op) override { cpu::Interact(pool_, op); }
  void Interact(const PairDots& op) override { cpu::Interact(pool_, op); }
  void SplitClassWeights(const ClassWeightSplit& op) override { cpu::SplitClassWeights(pool_, op); }
  void LimitLength(const LengthLimit& op) override { cpu::LimitLength(pool_, op); }
  void Loss(const LossOperands& op) override {
    constexpr int kExamplesPerTask = 512;
    pool_.ParallelRanges(op.examples, kExamplesPerTask, [&](int64_t begin, int64_t end) {
      std::array<float, kExamplesPerTask> wide_sums;
      std::fill_n(wide_sums.begin(), end - begin, 0.0F);
      for (int term = 0; term < op.wide_terms.rows; ++term) {
        for (int64_t i = begin; i < end; ++i) wide_sums[i - begin] += op.wide_terms.Row(term)[i];
      }
      for (int64_t i = begin; i < end; ++i) ApplyLoss(op, static_cast<int>(i), wide_sums[i - begin]);
    });
  }
  void Tally(const ScoredExamples& op, BatchTotals* totals) override { cpu::Tally(op, *totals); }
  void ListScores(const ScoreListing& op) override {
    for (int i = 0; i < op.examples.count; ++i) op.List(i);
  }
  void MergeScores(const ScoreMerge& op, std::span<uint64_t> /*scratch*/) override { cpu::MergeScores(op); }
  void UpdateDense(const UpdateRule& rule, const DenseParameters& parameters) override {
    cpu::UpdateDense(pool_, rule, parameters);
  }

 private:
  void Refuse(const std::string& what) {
    failure_ = absl::InternalError("the CPU back end was given " + what);
  }

  ThreadPool& pool_;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<Backend> CreateCpuBackend(ThreadPool& pool) { return std::make_unique<CpuBackend>(pool); }

}  // namespace tessera
