// docs/models.md has the equations. Stored models depend on the names and the order of the layers.
#include "engine/model/models.h"

#include "absl/strings/str_format.h"
#include "engine/model/operations.h"

namespace tessera::engine {
namespace {

// The hidden layers and the output.
Node* Tower(Graph& graph, Node* input, const std::vector<std::string>& tensors = {"weights"}) {
  const ModelSpec& spec = graph.spec;
  std::vector<LayerSpec> layers;
  layers.reserve(spec.hidden.size() + 1);
  for (const int units : spec.hidden)
    layers.push_back(
        {absl::StrFormat("layer%d", layers.size()), units, spec.negative_slope, 0, spec.dropout});
  layers.push_back({"output", spec.outputs(), kNoActivation, spec.initial_bias});
  return Layers(graph, input, layers, tensors);
}

// A term of the logits that is linear in its input.
Node* Readout(Graph& graph, Node* input, const std::string& name) {
  return Layers(graph, input, {{name, graph.spec.outputs(), kNoActivation, std::nullopt}});
}

// For the numbers: the wide weights of all else are in the tables.
Node* Wide(Graph& graph, const GraphInputs& inputs) {
  const ModelSpec& spec = graph.spec;
  const std::optional<float> bias = spec.deep ? std::nullopt : std::optional(spec.initial_bias);
  return Layers(graph, inputs.numbers, {{"wide", spec.outputs(), kNoActivation, bias}}, {"number_weights"},
                /*is_wide=*/true);
}

Node* Deep(Graph& graph, const GraphInputs& inputs) {
  return Tower(graph, inputs.all, {"embedding_weights", "number_weights"});
}

Head DeepFm(Graph& graph, const GraphInputs& inputs) {
  Node* sums = SumPairs(graph, inputs.embeddings, inputs.embedding_count);
  if (graph.spec.outputs() == 1) return {.terms = {Deep(graph, inputs)}, .pair_terms = sums};
  // Adding the same sum to every class would change nothing.
  return {.terms = {Readout(graph, sums, "pairs"), Deep(graph, inputs)}};
}

// The numbers' embedding, as wide as the widest of the others.
Node* Bottom(Graph& graph, const GraphInputs& inputs, bool may_be_bf16) {
  std::vector<LayerSpec> layers;
  const auto add_layer = [&](int units) {
    layers.push_back({absl::StrFormat("bottom%d", layers.size()), units, graph.spec.negative_slope});
  };
  for (const int units : graph.spec.architecture.bottom_hidden()) add_layer(units);
  if (inputs.widest_embedding > 0) add_layer(inputs.widest_embedding);
  layers.back().may_be_bf16 = may_be_bf16;
  return Layers(graph, inputs.numbers, layers);
}

// x[l + 1] = x[0] * (x[l] W + b) + x[l]
Head Dcn(Graph& graph, const GraphInputs& inputs) {
  const pb::Model& model = graph.spec.architecture;
  Node* first = inputs.all;
  if (!PacksInput(graph.spec)) {
    first = Pack(graph, {inputs.embeddings, Bottom(graph, inputs, /*may_be_bf16=*/true)});
  } else if (graph.dense.multiplies_in_bf16()) {
    first = Pack(graph, {inputs.all});
  }
  Node* x = first;
  for (int i = 0; i < model.cross_layers(); ++i) {
    const std::string name = absl::StrFormat("cross%d", i);
    std::vector<LayerSpec> map;
    if (model.cross_rank() > 0)
      map.push_back({name + "/down", model.cross_rank(), kNoActivation, std::nullopt});
    map.push_back({.name = name, .outputs = x->width(), .may_be_bf16 = true});
    x = MultiplyAdd(graph, first, Layers(graph, x, map), x);
  }
  if (model.cross_structure() == pb::Model::STACKED) return {.terms = {Tower(graph, x)}};
  return {.terms = {Readout(graph, x, "crossed"), Tower(graph, first)}};
}

Head Dlrm(Graph& graph, const GraphInputs& inputs) {
  const int count = inputs.embedding_count;
  if (inputs.numbers->width() == 0)
    return {.terms = {Tower(graph, DotPairs(graph, inputs.embeddings, count, nullptr), {"dot_weights"})}};
  Node* bottom = Bottom(graph, inputs, /*may_be_bf16=*/false);
  Node* top = Concatenate(graph, {bottom, DotPairs(graph, inputs.embeddings, count, bottom)});
  return {.terms = {Tower(graph, top, {"bottom_weights", "dot_weights"})}};
}

Head DeepPart(Graph& graph, const GraphInputs& inputs) {
  const pb::Model::Type type = graph.spec.architecture.type();
  if (type == pb::Model::DEEPFM) return DeepFm(graph, inputs);
  if (type == pb::Model::DCN) return Dcn(graph, inputs);
  if (type == pb::Model::DLRM) return Dlrm(graph, inputs);
  return {.terms = {Deep(graph, inputs)}};
}

}  // namespace

bool PacksInput(const ModelSpec& spec) {
  const pb::Model& model = spec.architecture;
  return model.type() == pb::Model::DCN && (model.bottom_hidden().empty() || spec.features.numbers == 0);
}

int SoleLayerOutputs(const ModelSpec& spec) {
  const pb::Model::Type type = spec.architecture.type();
  if ((type != pb::Model::WIDE_DEEP && type != pb::Model::DEEP) || spec.hidden.empty() ||
      spec.class_columns() > 0 || !spec.features.blends.empty())
    return 0;
  return Padded(spec.hidden[0]);
}

Head BuildModel(Graph& graph, const GraphInputs& inputs) {
  const ModelSpec& spec = graph.spec;
  Head head = spec.deep ? DeepPart(graph, inputs) : Head();
  head.label = &spec.features.label;
  // The wide part is the last operation, so that its allreduce runs beside the rest of the backward pass.
  if (spec.wide && inputs.numbers->columns() > 0) head.terms.insert(head.terms.begin(), Wide(graph, inputs));
  if (inputs.class_sums != nullptr) head.terms.insert(head.terms.begin(), inputs.class_sums);
  return head;
}

}  // namespace tessera::engine
