#include <cmath>
#include <memory>

#include "engine/features/cell.h"
#include "engine/model/operations.h"

namespace tessera::engine {
namespace {

struct Layer {
  int64_t weights = 0;
  std::optional<int64_t> bias;
  int inputs = 0;  // Padded, like outputs.
  int outputs = 0;
  float negative_slope = kNoActivation;
  float dropout = 0;
  uint64_t dropout_seed = 0;
  Activation output;           // Not for the last layer.
  Activation output_gradient;  // For the last layer, only if it is rounded.
  Activation signs;            // Only for a ReLU before another layer, in training.
};

LayerInput Rounded(const Pass& pass, LayerInput values, const Activation& buffer) {
  if (!buffer.is_bf16) return values;
  pass.backend.Convert(values, pass.Either(buffer));
  return pass.Either(buffer);
}

void Drop(const Pass& pass, const Layer& layer, LayerOutput values) {
  if (layer.dropout == 0 || pass.step == nullptr) return;
  const TrainingStep& step = *pass.step;
  const uint64_t seed =
      step.current_number != nullptr ? layer.dropout_seed : KeyedRandom(layer.dropout_seed, step.number);
  pass.backend.Dropout({values, layer.dropout, seed, step.first_example, step.current_number});
}

// One operation, so that each layer's backward kernel can apply the activation of the one below. What lies
// between its input and its output is Bf16 if the weights multiply so.
struct LayerStack {
  DenseWeights& weights;
  DenseWeights& biases;
  Activation rounded_input;
  std::vector<Layer> layers;
  int embedding_columns = 0;  // If it has the graph's FirstLayer.

  bool GoesByRows(const Pass& pass, const Layer& layer) const {
    return pass.by_rows != nullptr && embedding_columns > 0 && &layer == layers.data();
  }

  void Forward(const Pass& pass, LayerInput input, LayerOutput output) const {
    LayerInput below = Rounded(pass, input, rounded_input);
    for (const Layer& layer : layers) {
      const LayerOutput result = &layer == &layers.back() ? output : pass.Either(layer.output);
      if (!GoesByRows(pass, layer)) {
        pass.backend.Forward({below, weights.DeviceMatrix(layer.weights, layer.inputs, layer.outputs),
                              layer.bias ? biases.DeviceWeights(*layer.bias) : nullptr, layer.negative_slope,
                              result, layer.bias ? biases.RoundedWeights(*layer.bias) : nullptr,
                              pass.step == nullptr ? nullptr : pass[layer.signs].data});
      }
      Drop(pass, layer, result);
      below = result;
    }
  }

  // The gradient by the output of layer `i`, given that by the stack's.
  LayerInput Above(const Pass& pass, size_t i, LayerInput gradient) const {
    return layers[i].output_gradient.buffer < 0 ? gradient
                                                : LayerInput(pass.Either(layers[i].output_gradient));
  }

  void WeightGradient(const Pass& pass, size_t i, LayerInput input, LayerInput gradient) const {
    const Layer& layer = layers[i];
    if (i + 1 == layers.size()) Rounded(pass, gradient, layer.output_gradient);
    const Activation& below = i > 0 ? layers[i - 1].output : rounded_input;
    const int first = GoesByRows(pass, layer) ? embedding_columns : 0;
    pass.backend.WeightGradient(
        {(below.buffer < 0 ? input : LayerInput(pass.Either(below))).Columns(first, layer.inputs - first),
         Above(pass, i, gradient),
         {pass.GradientsOf(weights, &weights != &biases, layer.weights + int64_t{first} * layer.outputs),
          layer.inputs - first, layer.outputs, layer.outputs},
         layer.bias ? pass.GradientsOf(biases, false, *layer.bias) : nullptr,
         pass.activations.gradient_scratch.data()});
  }

  void HiddenGradient(const Pass& pass, size_t i, LayerInput gradient) const {
    const Layer& layer = layers[i];
    const Layer& below = layers[i - 1];
    pass.backend.InputGradient(
        {Above(pass, i, gradient), weights.DeviceMatrix(layer.weights, layer.inputs, layer.outputs),
         pass.Either(below.output), below.negative_slope, pass.Either(below.output_gradient),
         pass[below.signs].data,
         below.bias && below.dropout == 0 ? biases.DeviceGradients(*below.bias) : nullptr,
         pass.activations.gradient_scratch.data()});
    Drop(pass, below, pass.Either(below.output_gradient));
  }

  // `by_input` gets as many of the input's first columns as it has, which may be none.
  void InputGradient(const Pass& pass, LayerInput gradient, LayerInput earlier, LayerOutput by_input) const {
    if (by_input.columns == 0 || GoesByRows(pass, layers[0])) return;
    pass.backend.InputGradient(
        {.output_gradient = Above(pass, 0, gradient),
         .weights = weights.DeviceMatrix(layers[0].weights, by_input.columns, layers[0].outputs),
         .input_gradient = by_input,
         .earlier = earlier.data});
  }
};

}  // namespace

Node* Layers(Graph& graph, Node* input, const std::vector<LayerSpec>& layers,
             std::vector<std::string> tensors, bool is_wide) {
  DenseWeights& weights = is_wide ? graph.wide : graph.dense;
  const auto stack = std::make_shared<LayerStack>(LayerStack{weights, graph.dense});
  const bool is_bf16 = weights.multiplies_in_bf16();
  const float gain = is_wide ? 0 : graph.spec.layer_init_gain;
  Node below = *input;
  for (const LayerSpec& spec : layers) {
    Layer layer{.weights = weights.padded_count(),
                .inputs = below.columns(),
                .outputs = Padded(spec.outputs),
                .negative_slope = spec.negative_slope,
                .dropout = spec.dropout,
                .dropout_seed = KeyedRandom(~graph.spec.seed, HashBytes(spec.name + "/dropout"))};
    const float range = gain * std::sqrt(6.0F / static_cast<float>(below.width() + spec.outputs));
    for (size_t i = 0; i < below.shape.size(); ++i)
      weights.Add({spec.name + "/" + tensors.at(i), below.shape[i].width, spec.outputs, 0, range},
                  below.shape[i].columns);
    if (spec.bias)
      layer.bias =
          graph.dense.Add({(is_wide ? "output" : spec.name) + "/bias", 1, spec.outputs, *spec.bias}, 1);
    const bool is_last = &spec == &layers.back();
    if (!is_last) layer.output = graph.activations.Add(layer.outputs, is_bf16);
    if (!is_last || (is_bf16 && !spec.may_be_bf16))
      layer.output_gradient = graph.activations.AddGradient(layer.outputs, is_bf16);
    if (!is_last && layer.negative_slope == kRelu)
      layer.signs = graph.activations.AddGradient(SignFloats(layer.outputs));
    stack->layers.push_back(layer);
    below.shape = {{spec.outputs}};
    tensors = {"weights"};
  }
  const Node* embeddings = input->gradient_owner;
  if (const Layer& first = stack->layers[0];
      embeddings != nullptr && embeddings != input && first.weights == 0 && first.bias && layers.size() > 1) {
    stack->embedding_columns = embeddings->columns();
    graph.first_layer = {embeddings->columns(), first.inputs, *first.bias,
                         first.negative_slope,  first.output, first.output_gradient};
  }
  if (is_bf16 && !input->data.is_bf16) stack->rounded_input = graph.activations.Add(input->columns(), true);
  Node* output = graph.AddOutput(below.shape, is_bf16 && layers.back().may_be_bf16);
  graph.Add(
      [=](const Pass& pass) { stack->Forward(pass, pass.Either(input->data), pass.Either(output->data)); },
      [=](GradientPlan& plan) -> GraphStep {
        const Activation gradient = plan.Take(output, stack->layers.back().negative_slope);
        for (size_t i = stack->layers.size(); i-- > 0;) {
          plan.AddStep([=](const Pass& pass) {
            stack->WeightGradient(pass, i, pass.Either(input->data), pass.Either(gradient));
          });
          plan.AreReadyFrom(stack->weights, stack->layers[i].weights);
          if (i > 0)
            plan.AddStep([=](const Pass& pass) { stack->HiddenGradient(pass, i, pass.Either(gradient)); });
        }
        // Only a GPU has Bf16, and only there can the product add an earlier term.
        const GradientPlan::Sum by_input =
            input->data.is_bf16 ? plan.Accumulate(input)
                                : GradientPlan::Sum{.result = plan.Write(input, /*may_overwrite=*/true)};
        return [=](const Pass& pass) {
          stack->InputGradient(pass, pass.Either(gradient), pass.Either(by_input.earlier),
                               pass.Either(by_input.result));
        };
      });
  return output;
}

}  // namespace tessera::engine
