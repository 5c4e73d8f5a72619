#include "engine/model/layer_stack.h"

#include <cmath>

#include "engine/features/cell.h"

namespace tessera::engine {

LayerStack::LayerStack(const Home& home, const std::vector<InputPart>& input,
                       const std::vector<LayerSpec>& layers)
    : weights_(home.weights), biases_(home.biases) {
  const bool is_bf16 = weights_.multiplies_in_bf16();
  std::vector<InputPart> parts = input;
  for (const LayerSpec& spec : layers) {
    Layer layer{.weights = weights_.padded_count(),
                .outputs = Padded(spec.outputs),
                .negative_slope = spec.negative_slope,
                .dropout = spec.dropout,
                .dropout_seed = KeyedRandom(~home.seed, HashBytes(spec.name + "/dropout"))};
    int inputs = 0;
    for (const InputPart& part : parts) inputs += part.width;
    const float range = home.init_gain * std::sqrt(6.0F / static_cast<float>(inputs + spec.outputs));
    for (const InputPart& part : parts) {
      home.weights.Add({spec.name + "/" + part.tensor, part.width, spec.outputs, 0, range},
                       part.padded_width);
      layer.inputs += part.padded_width;
    }
    if (spec.bias) {
      layer.bias = home.biases.Add(
          {spec.bias_name.empty() ? spec.name + "/bias" : spec.bias_name, 1, spec.outputs, *spec.bias}, 1);
    }
    const bool is_last = &spec == &layers.back();
    if (!is_last) layer.output = home.activations.Add(layer.outputs, is_bf16);
    if (!is_last || is_bf16) layer.output_gradient = home.activations.AddGradient(layer.outputs, is_bf16);
    if (!is_last && layer.negative_slope == kRelu)
      layer.signs = home.activations.AddGradient(SignFloats(layer.outputs));
    layers_.push_back(layer);
    parts = {{"weights", spec.outputs}};
  }
  if (is_bf16) rounded_input_ = home.activations.Add(layers_[0].inputs, true);
}

LayerInput LayerStack::Rounded(const Pass& pass, Matrix<const float> values, const Activation& room) {
  if (!room.is_bf16) return values;
  pass.backend.Round(values, pass.Either(room).As<Bf16>());
  return pass.Either(room);
}

float* LayerStack::SignsOf(const Pass& pass, const Layer& layer) {
  return layer.signs.columns == 0 || pass.step == nullptr ? nullptr : pass[layer.signs].data;
}

void LayerStack::Drop(const Pass& pass, const Layer& layer, LayerOutput values) {
  if (layer.dropout == 0 || pass.step == nullptr) return;
  pass.backend.Dropout(
      {values, layer.dropout, KeyedRandom(layer.dropout_seed, pass.step->number), pass.step->first_example});
}

void LayerStack::Forward(const Pass& pass, Matrix<const float> input, Matrix<float> output) const {
  LayerInput below = Rounded(pass, input, rounded_input_);
  for (const Layer& layer : layers_) {
    const LayerOutput result = &layer == &layers_.back() ? LayerOutput(output) : pass.Either(layer.output);
    pass.backend.Forward({below, weights_.DeviceMatrix(layer.weights, layer.inputs, layer.outputs),
                          layer.bias ? biases_.DeviceWeights(*layer.bias) : nullptr, layer.negative_slope,
                          result, layer.bias ? biases_.RoundedWeights(*layer.bias) : nullptr,
                          SignsOf(pass, layer)});
    Drop(pass, layer, result);
    below = result;
  }
}

void LayerStack::Backward(const Pass& pass, Matrix<const float> input, Matrix<const float> gradient,
                          Matrix<float> input_gradient) const {
  LayerInput above = Rounded(pass, gradient, layers_.back().output_gradient);
  const auto find_weight_gradient = [&](const Layer& layer, LayerInput layer_input) {
    pass.backend.WeightGradient(
        {layer_input,
         above,
         {weights_.DeviceGradients(layer.weights), layer.inputs, layer.outputs, layer.outputs},
         layer.bias ? biases_.DeviceGradients(*layer.bias) : nullptr,
         pass.activations.gradient_scratch.data()});
    if (pass.gradient_sum != nullptr) pass.gradient_sum->AreReadyFrom(layer.weights);
  };
  for (size_t i = layers_.size() - 1; i > 0; --i) {
    const Layer& layer = layers_[i];
    const Layer& below = layers_[i - 1];
    find_weight_gradient(layer, pass.Either(below.output));
    pass.backend.InputGradient({above, weights_.DeviceMatrix(layer.weights, layer.inputs, layer.outputs),
                                pass.Either(below.output), below.negative_slope,
                                pass.Either(below.output_gradient), SignsOf(pass, below)});
    Drop(pass, below, pass.Either(below.output_gradient));
    above = pass.Either(below.output_gradient);
  }
  const Layer& first = layers_[0];
  find_weight_gradient(first, rounded_input_.is_bf16 ? LayerInput(pass.Either(rounded_input_)) : input);
  if (input_gradient.columns == 0) return;
  pass.backend.InputGradient({above,
                              weights_.DeviceMatrix(first.weights, input_gradient.columns, first.outputs),
                              {},
                              kNoActivation,
                              input_gradient});
}

}  // namespace tessera::engine
