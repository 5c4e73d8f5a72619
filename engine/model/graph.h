// A model as a list of operations, from which its buffers and its backward pass are derived.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "engine/model/pass.h"

namespace tessera::engine {

// A value is made of such parts, side by side and each padded with zeros.
struct ValuePart {
  int width = 0;
  int columns = Padded(width);
  bool operator==(const ValuePart&) const = default;
};
using ValueShape = std::vector<ValuePart>;

// A matrix with a row for each example: an input of the graph, or an operation's output.
struct Node {
  ValueShape shape;
  Activation data;                 // For an output, only its type is set before Graph::Finish.
  Node* gradient_owner = nullptr;  // Itself, or the node of its first columns. Null if it needs no gradient.
  const Node* parent = nullptr;    // The concatenation in which it lies, from `column` on.
  int column = 0;

  int width() const;
  int columns() const;  // With padding.
};
using GraphStep = std::function<void(const Pass&)>;

// A label, which decides the loss and the metrics, and the values that add up to its logits.
struct Head {
  const LabelSpec* label = nullptr;
  std::vector<Node*> terms;  // Added in this order. At most LossOperands::kMostTerms.
  Node* pair_terms =
      nullptr;  // An output of SumPairs that nothing else reads. Its columns add to the only logit.
  Activation logit_gradient;  // Set by Graph::Finish.

  LossOperands Operands(const Pass& pass) const;
};

// A step of the backward pass; or, with weights, the news that their gradients are ready from an offset on.
struct BackwardStep {
  GraphStep run;
  const DenseWeights* weights = nullptr;
  int64_t offset = 0;
};

// Tells each operation, from the last to the first, where its gradients lie. A value's gradient has its type,
// and a term from each reader. They are summed from the newest to the oldest, and their buffers are then used
// again.
class GradientPlan {
 public:
  // The whole gradient by an output, as it was before an activation of this slope.
  Activation Take(Node* output, float negative_slope = kNoActivation);
  // The rest give an input a term, and are called in the order of the kernels. An input that needs no
  // gradient gets no buffer. With `may_overwrite`, the buffer may be the input's own.
  Activation Write(Node* input, bool may_overwrite = false);
  // For a kernel that can add an earlier term, if there is one, while it writes its own.
  struct Sum {
    Activation earlier;
    Activation result;
  };
  Sum Accumulate(Node* input);
  // For a term that already exists.
  void Share(Node* input, const Activation& term);

  // For an operation of several steps, whose allreduces can start before its last.
  void AddStep(GraphStep step) { steps_.push_back({std::move(step)}); }
  void AreReadyFrom(const DenseWeights& weights, int64_t offset) { steps_.push_back({{}, &weights, offset}); }

 private:
  friend class Graph;
  explicit GradientPlan(ActivationLayout& activations) : activations_(activations) {}
  Activation SumTerms(Node* value, float negative_slope, bool overwrites);
  Activation Pop(Node* value);
  void Release(const Activation& term);

  struct Buffer {
    ValueShape shape;
    Activation whole;
    int references = 0;
  };
  ActivationLayout& activations_;
  std::map<Node*, std::vector<Activation>> terms_;
  std::map<int, Buffer> buffers_;
  std::vector<int> free_;
  std::vector<BackwardStep> steps_;
  // Of the operation at hand.
  bool is_first_ = false;
  Activation taken_;
};

// A hidden layer whose input starts with the embeddings. It has the first of the dense weights.
struct FirstLayer {
  int embedding_columns = 0;
  int inputs = 0;
  int64_t bias = 0;
  float negative_slope = kNoActivation;
  Activation output;
  Activation output_gradient;
};

class Graph {
 public:
  Graph(const ModelSpec& model, Use use, bool multiplies_in_bf16);

  Node* AddInput(ValueShape shape, const Activation& data) {
    return &nodes_.emplace_back(Node{std::move(shape), data});
  }
  Node* AddOutput(ValueShape shape, bool is_bf16 = false);
  // Appends an operation with one output, after its tensors. `derive` is called once, for the backward step.
  void Add(GraphStep forward, std::function<GraphStep(GradientPlan&)> derive);
  // Once, after the last Add. The gradient by `embeddings` will take their place, which is still in cache.
  void Finish(std::span<Head> heads, Node* embeddings);

  void Forward(const Pass& pass) const;
  // Starts the same allreduces in the same order with or without examples.
  void Backward(const Pass& pass) const;

  const ModelSpec& spec;
  DenseWeights dense;
  DenseWeights wide;
  ActivationLayout activations;
  FirstLayer first_layer;  // If there is one.

 private:
  struct Operation {
    GraphStep forward;
    std::function<GraphStep(GradientPlan&)> derive;
    int64_t dense_end = 0;  // Where the tensors of later operations start.
    int64_t wide_end = 0;
  };

  Use use_;
  std::deque<Node> nodes_;
  std::vector<Operation> operations_;
  std::vector<BackwardStep> backward_;
};

// What a model can read.
struct GraphInputs {
  Node* embeddings;  // Side by side.
  int embedding_count;
  int widest_embedding;
  Node* numbers;
  Node* all;         // Both: as two parts, or as one where PacksInput says so.
  Node* class_sums;  // The rows' wide weights for each class, or null.
};

}  // namespace tessera::engine
