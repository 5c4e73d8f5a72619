// A batch's way through a network, and the buffers that it fills.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

#include "engine/model/dense_weights.h"
#include "kernels/communicator.h"
#include "kernels/cpu/row_products.h"

namespace tessera::engine {

inline int Padded(int width) { return RoundUp(width, kColumnMultiple); }

// Names a matrix with a row for each example. By default it names none.
struct Activation {
  int buffer = -1;
  int columns = 0;
  int64_t pitch = 0;
  bool is_bf16 = false;
  int first_column = 0;

  // Of floats.
  Activation Columns(int first, int count) const {
    return {buffer, count, pitch, false, first_column + first};
  }
};

// The memory of one network's activations. Threads that share the network each have their own.
struct Activations {
  std::vector<std::span<float>> buffers;
  std::span<float> gradient_scratch;
};

// The list of a network's activations, to which each of its parts adds its own.
class ActivationLayout {
 public:
  explicit ActivationLayout(Use use) : use_(use) {}

  // Starts as zeros, and so does padding that is never written.
  Activation Add(int columns, bool is_bf16 = false) { return AddWithPitch(columns, columns, is_bf16); }
  Activation AddWithPitch(int columns, int64_t pitch, bool is_bf16 = false);
  // Takes no memory unless the network is trained.
  Activation AddGradient(int columns, bool is_bf16 = false) {
    return use_ == Use::kTraining ? Add(columns, is_bf16) : Activation();
  }

  void Plan(MemoryPlan& plan, uint64_t examples, Activations& activations) const;

 private:
  Use use_;
  std::vector<int64_t> floats_per_example_;
};

// Sums the gradients of some weights over the ranks, a bucket at a time, as the backward pass finishes them
// from the last tensor to the first.
class GradientSum {
 public:
  GradientSum(Communicator& devices, const DenseWeights& weights)
      : devices_(devices),
        weights_(weights),
        unsummed_(weights.DeviceGradients()),
        tensors_left_(weights.tensors().size()) {}

  // The buckets depend on the tensors alone, not on these calls. Both ignore weights other than its own.
  bool HasBucketFrom(const DenseWeights& weights, int64_t offset) const;
  void AreReadyFrom(const DenseWeights& weights, int64_t offset);

 private:
  // How many tensors come before the next bucket, which must exist.
  size_t BeforeBucket() const;

  Communicator& devices_;
  const DenseWeights& weights_;
  std::span<float> unsummed_;
  size_t tensors_left_;
};

// The graphs of a step that collectives cut into pieces. The same key brings the same pieces.
struct StepPieces {
  WorkKey key;
  std::vector<std::unique_ptr<Recording>>& recordings;
  size_t next = 0;
};

struct Pass {
  Backend& backend;
  const Activations& activations;
  int examples;              // With the rows that pad a batch.
  const TrainingStep* step;  // Null when scoring.
  std::span<GradientSum> gradient_sums;
  StepPieces* pieces = nullptr;
  // If it is set, nothing is pooled, and the graph leaves the embeddings' part of its first layer to this.
  const cpu::RowProducts* by_rows = nullptr;
  // For a tile: where it starts in the batch, and its own gradients of the last dense and wide weights.
  int first_example = 0;
  std::array<std::span<float>, 2> last_gradients;

  Matrix<float> operator[](const Activation& activation) const {
    if (activation.buffer < 0) return {};
    return {activations.buffers[activation.buffer].data() + first_example * activation.pitch +
                activation.first_column,
            examples, activation.columns, activation.pitch};
  }
  LayerOutput Either(const Activation& activation) const {
    LayerOutput matrix = (*this)[activation];
    matrix.is_bf16 = activation.is_bf16;
    return matrix;
  }
  float* GradientsOf(const DenseWeights& weights, bool is_wide, int64_t offset) const {
    const std::span<float> own = last_gradients[is_wide ? 1 : 0];
    return own.empty() ? weights.DeviceGradients(offset) : own.last(weights.padded_count() - offset).data();
  }
  // Does `work`, which has no collective, as the step's next piece.
  void Queue(absl::FunctionRef<void()> work) const;
  bool HasBucketFrom(const DenseWeights& weights, int64_t offset) const {
    return std::ranges::any_of(gradient_sums,
                               [&](const GradientSum& sum) { return sum.HasBucketFrom(weights, offset); });
  }
  void GradientsAreReadyFrom(const DenseWeights& weights, int64_t offset) const {
    for (GradientSum& sum : gradient_sums) sum.AreReadyFrom(weights, offset);
  }
};

}  // namespace tessera::engine
