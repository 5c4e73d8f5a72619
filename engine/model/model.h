#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/embedding/embedding_tables.h"
#include "engine/model/batch.h"
#include "engine/model/dense_weights.h"

namespace tessera {

// A wide, deep or wide-and-deep model, and its step. It never asks which device it has.
//
//   logit = sum of the rows' wide weights + numbers . wide weights + layers(embeddings, numbers)
class Model {
 public:
  // `spec` must outlive the model. Batches have at most `max_examples` and `max_keys`.
  Model(MemoryPlan& plan, const ModelSpec& spec, Use use, std::span<const uint64_t> table_capacities,
        int max_examples, uint64_t max_keys);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // Once the plan is allocated: gives every weight its starting value.
  absl::Status Start(Backend& backend);

  // Queues the keys-only work of training on an uploaded batch. It may run during an earlier batch's step.
  void Prepare(Backend& backend, const Batch& batch) const;
  // Queue a batch's predictions and losses; Train also learns from it, as step number `step`, from 1.
  void Score(Backend& backend, const Batch& batch) const;
  void Train(Backend& backend, const Batch& batch, int64_t step) const;

  const ModelSpec& spec() const { return spec_; }
  const EmbeddingTables& tables() const { return tables_; }
  std::array<const DenseWeights*, 2> dense_weights() const { return {&dense_, &wide_}; }
  ParameterCounts CountParameters() const;

 private:
  struct Layer {
    const DenseWeights* owner = nullptr;
    int64_t weights = 0;          // In `owner`.
    std::optional<int64_t> bias;  // In dense_.
    int inputs = 0;               // Padded, like outputs.
    int outputs = 0;
    float negative_slope = kNoActivation;
    std::span<float> output;
    std::span<float> output_gradient;  // Unused where the output is a logit.
  };

  void AddDeepLayers();
  void AddLinearLayer();
  void PlanBuffers(MemoryPlan& plan, Use use, int max_examples, uint64_t max_keys);

  Matrix<float> Input(int examples) const {
    return {input_.data(), examples, embedding_width_ + number_width_, input_pitch_};
  }
  Matrix<float> Numbers(int examples) const {
    return Input(examples).Columns(embedding_width_, number_width_);
  }
  Matrix<float> LogitGradient(int examples) const;
  static Matrix<float> Output(const Layer& layer, int examples);
  static Matrix<const float> Weights(const Layer& layer);

  void Forward(Backend& backend, const Batch& batch, Matrix<float> logit_gradient) const;
  Matrix<const float> Apply(Backend& backend, const Layer& layer, Matrix<const float> input) const;
  void WeightGradient(Backend& backend, const Layer& layer, Matrix<const float> input,
                      Matrix<const float> output_gradient) const;
  void Backward(Backend& backend, int examples) const;

  const ModelSpec& spec_;
  EmbeddingTables tables_;
  DenseWeights dense_;
  DenseWeights wide_;
  // The input holds the embeddings and then the numbers, each padded.
  int embedding_width_;
  int number_width_;
  int64_t input_pitch_;
  std::vector<Layer> layers_;
  std::optional<Layer> linear_;  // The wide part's weights for the numbers.

  std::span<float> input_;
  std::span<float> wide_terms_;
  std::span<float> logit_gradient_;
  std::span<float> gradient_scratch_;
  std::span<uint64_t> grouping_scratch_;
  std::span<float> update_scratch_;
  std::span<std::byte> matrix_workspace_;
};

}  // namespace tessera
