// Each appends an operation to a graph, and returns its output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/model/graph.h"

namespace tessera::engine {

struct LayerSpec {
  std::string name;
  int outputs = 0;
  float negative_slope = kNoActivation;
  std::optional<float> bias = 0;  // Where it starts, if there is one.
  float dropout = 0;              // Not for the last layer.
  bool may_be_bf16 = false;       // For the last layer. Otherwise its output is floats.
};

// Fully connected layers, one upon another. `tensors` names the first one's weights for each part of the
// input. A wide layer's weights start at 0, and its bias is that of the model's output.
Node* Layers(Graph& graph, Node* input, const std::vector<LayerSpec>& layers,
             std::vector<std::string> tensors = {"weights"}, bool is_wide = false);
// values * factors + terms, entry by entry, in the type of the values.
Node* MultiplyAdd(Graph& graph, Node* values, Node* factors, Node* terms);
// Of `count` vectors of one width: see PairSums and PairDots. `extra`, if not null, is one more vector.
Node* SumPairs(Graph& graph, Node* vectors, int count);
Node* DotPairs(Graph& graph, Node* vectors, int count, Node* extra);
// Copies the parts side by side, without their padding, and rounds them if the layers multiply in bf16. A
// part that is an input of the graph may have no other reader, since its gradient takes its place.
Node* Pack(Graph& graph, const std::vector<Node*>& parts);
// Copies nothing: the parts are written in place. So each must be an output, and in no other concatenation.
Node* Concatenate(Graph& graph, const std::vector<Node*>& parts);

}  // namespace tessera::engine
