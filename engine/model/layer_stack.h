#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/model/pass.h"

namespace tessera::engine {

// Fully connected layers, one upon another. Every model is made of these. Its input and output are floats;
// what lies between is Bf16 if the weights multiply so.
class LayerStack {
 public:
  // The input is made of these, side by side and each padded. Each has a tensor in the first layer.
  struct InputPart {
    std::string tensor;
    int width = 0;
    int padded_width = Padded(width);
  };
  struct LayerSpec {
    std::string name;
    int outputs = 0;
    float negative_slope = kNoActivation;
    std::optional<float> bias = 0;  // Where it starts, if there is one.
    float dropout = 0;              // Not for the last layer.
    std::string bias_name;          // If it is not named after the layer.
  };
  // What the layers are added to.
  struct Home {
    DenseWeights& weights;
    DenseWeights& biases;
    ActivationLayout& activations;
    uint64_t seed;
    float init_gain;
  };

  LayerStack(const Home& home, const std::vector<InputPart>& input, const std::vector<LayerSpec>& layers);

  void Forward(const Pass& pass, Matrix<const float> input, Matrix<float> output) const;
  // `gradient` is that by the last layer's output before its activation. `input_gradient` gets as many of the
  // input's first columns as it has, which may be none, and may take the input's place.
  void Backward(const Pass& pass, Matrix<const float> input, Matrix<const float> gradient,
                Matrix<float> input_gradient) const;

 private:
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

  static LayerInput Rounded(const Pass& pass, Matrix<const float> values, const Activation& room);
  static float* SignsOf(const Pass& pass, const Layer& layer);
  static void Drop(const Pass& pass, const Layer& layer, LayerOutput values);

  const DenseWeights& weights_;
  const DenseWeights& biases_;
  Activation rounded_input_;
  std::vector<Layer> layers_;
};

}  // namespace tessera::engine
