#pragma once

#include <array>
#include <vector>

#include "engine/batches/batch.h"
#include "engine/embedding/tables/input_layout.h"
#include "engine/model/graph.h"

namespace tessera::engine {

// All of a model that lies above its tables: it makes pooled rows into the inputs of the model's graph, and
// runs that. Forward changes nothing but its activations, so several threads can share a network.
class Network {
 public:
  // `spec` must outlive it.
  Network(MemoryPlan& plan, const ModelSpec& spec, Use use);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  void PlanActivations(MemoryPlan& plan, uint64_t examples, Activations& activations) const {
    graph_.activations.Plan(plan, examples, activations);
  }
  // For Backend::SelectAlgorithms: runs the layers of every kind of pass at each of these sizes, on no data.
  void DryRun(Backend& backend, const Activations& activations, std::span<const int> sizes) const;
  // Once the plan is allocated: queues every weight's starting value.
  void Start(Backend& backend) const;

  // Where pooling must leave the batch's embeddings and wide terms.
  PoolOperands PoolInto(const Pass& pass, const Batch& batch) const;
  // Queues a pooled batch's predictions and losses; in a training step, also the gradient of its logits.
  void Forward(const Pass& pass, const Batch& batch) const;
  // Starts summing the weights' gradients over the ranks. Without examples, it sums them as they are.
  void Backward(const Pass& pass, Communicator& devices) const;
  // After that, those of the pooled rows.
  RowGradients GradientsOfRows(const Pass& pass) const { return {pass[pooled_], pass[head_.logit_gradient]}; }

  // For a pass by rows, in place of pooling and of the rows' update.
  void MultiplyRows(const Pass& pass, const Batch& batch) const;
  void LearnRows(const Pass& pass, const RowRules& rules) const;
  // The first dense weights, whose gradients that sets.
  int64_t WeightsOfRows(const Pass& pass) const {
    const FirstLayer& layer = graph_.first_layer;
    return pass.by_rows == nullptr ? 0 : int64_t{layer.embedding_columns} * layer.output.columns;
  }
  // Forward and Backward for one of the pass's tiles, without the sum over the ranks.
  void Learn(const Pass& pass, const Pass& tile, const Batch& batch) const;

  const InputLayout& input_layout() const { return layout_; }
  std::array<const DenseWeights*, 2> weights() const { return {&graph_.dense, &graph_.wide}; }

 private:
  GraphInputs AddInputs();
  Matrix<const float> FirstWeights() const;
  void Forward(const Pass& pass, const Batch& batch, Matrix<const float> wide_terms) const;
  void Backward(const Pass& pass) const;
  Matrix<float> WideTerms(const Pass& pass) const;
  void ApplyBlends(const Pass& pass, bool is_backward) const;
  void SplitClassWeights(const Pass& pass, bool is_backward) const;

  const ModelSpec& spec_;
  const Use use_;
  const InputLayout layout_;
  // With class columns, where the fields lie with and without them.
  const std::vector<ClassWeightSplit::Field> fields_;
  Graph graph_;
  Head head_;

  // One row holds the parts of blends, the pooled embeddings and the graph's input. Without class columns,
  // those embeddings are the start of that input.
  Activation row_;
  Activation pooled_;  // To the end of the row, like input_.
  Activation input_;
  int number_column_ = 0;  // In pooled_.
  Activation wide_terms_;  // Holds its transpose.
  Activation class_sums_;

  Mirrored<Blend> blends_;
  Mirrored<ClassWeightSplit::Field> device_fields_;
};

}  // namespace tessera::engine
