#pragma once

#include <memory>

#include "engine/model/layer_stack.h"

namespace tessera::engine {

// What a deep part reads: the embeddings side by side from column 0, and then the numbers.
struct DeepInput {
  DeepInput(const ModelSpec& spec, int embedding_count, int embedding_width);

  int embeddings;
  int embedding_width;
  int numbers;
  int number_column;
  int columns;  // With padding.

  template <typename T>
  Matrix<T> EmbeddingsOf(Matrix<T> input) const {
    return input.Columns(0, Padded(embedding_width));
  }
  template <typename T>
  Matrix<T> NumbersOf(Matrix<T> input) const {
    return input.Columns(number_column, columns - number_column);
  }
};

// From embeddings and numbers to terms of the logits. docs/training.md has the equations of each kind.
class DeepPart {
 public:
  virtual ~DeepPart() = default;

  virtual void Forward(const Pass& pass, Matrix<const float> input, LossOperands& loss) const = 0;
  // The embeddings' gradient takes their place in the input, which is still in cache and no longer needed.
  virtual void Backward(const Pass& pass, Matrix<float> input, Matrix<const float> logit_gradient) const = 0;
};

// Adds its tensors in the order of the forward pass. DeepFM and DLRM require embeddings of one width.
std::unique_ptr<DeepPart> MakeDeepPart(const LayerStack::Home& home, const ModelSpec& spec,
                                       const DeepInput& input);

}  // namespace tessera::engine
