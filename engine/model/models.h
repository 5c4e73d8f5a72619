#pragma once

#include "engine/model/graph.h"

namespace tessera::engine {

// Whether the numbers follow the embeddings with no padding between, as a square layer needs.
bool PacksInput(const ModelSpec& spec);
// Adds the operations of the model that the graph's spec names.
Head BuildModel(Graph& graph, const GraphInputs& inputs);
// The padded outputs of the first layer, if that alone reads the embeddings, and as they are pooled.
// Otherwise 0.
int SoleLayerOutputs(const ModelSpec& spec);

}  // namespace tessera::engine
