#include "engine/model/network.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "engine/embedding/group_buffers.h"

namespace tessera::engine {
namespace {

int Padded(int width) { return RoundUp(width, kColumnMultiple); }

// Whole cache lines, and never a large power of two, which would put every row in the same cache sets.
int64_t PitchFor(int width) {
  constexpr int kFloatsPerLine = 16;
  const int pitch = RoundUp(width, kFloatsPerLine);
  return pitch % 256 == 0 ? pitch + kFloatsPerLine : pitch;
}

Matrix<float> LogitGradient(const Network::Activations& activations, int examples) {
  return {activations.logit_gradient.data(), examples, Padded(1), Padded(1)};
}

}  // namespace

Network::Network(MemoryPlan& plan, const ModelSpec& spec, Use use)
    : spec_(spec),
      use_(use),
      layout_(spec.features),
      dense_(spec.dense_optimizer, use),
      wide_(spec.wide_optimizer, use),
      parts_width_(Padded(layout_.parts_width)),
      embedding_width_(Padded(layout_.embedding_width)),
      // Without a deep part the linear layer holds the bias, so it exists even without numbers.
      number_width_(Padded(std::max(spec.features.numbers, spec.deep ? 0 : 1))),
      input_pitch_(PitchFor(parts_width_ + embedding_width_ + number_width_)) {
  if (spec.deep) AddDeepLayers();
  if (spec.wide && number_width_ > 0) AddLinearLayer();
  dense_.Plan(plan);
  wide_.Plan(plan);
  plan.OnBoth({"tables: directories"}, layout_.blends.size(), blends_);
  for (const Blend& blend : layout_.blends) widest_blend_ = std::max(widest_blend_, blend.dim);
}

void Network::AddDeepLayers() {
  const int numbers = spec_.features.numbers;
  int inputs = layout_.embedding_width + numbers;
  for (size_t i = 0; i <= spec_.hidden.size(); ++i) {
    const bool is_output = i == spec_.hidden.size();
    const int outputs = is_output ? 1 : spec_.hidden[i];
    const std::string name = is_output ? "output" : absl::StrFormat("layer%d", i);
    const float range = spec_.layer_init_gain * std::sqrt(6.0F / static_cast<float>(inputs + outputs));
    Layer layer{.owner = &dense_,
                .outputs = Padded(outputs),
                .negative_slope = is_output ? kNoActivation : spec_.negative_slope};
    if (i == 0) {  // Two tensors, one matrix: each part of the input has its own padding.
      layer.inputs = embedding_width_ + number_width_;
      layer.weights =
          dense_.Add({name + "/embedding_weights", inputs - numbers, outputs, 0, range}, embedding_width_);
      dense_.Add({name + "/number_weights", numbers, outputs, 0, range}, number_width_);
    } else {
      layer.inputs = Padded(inputs);
      layer.weights = dense_.Add({name + "/weights", inputs, outputs, 0, range}, layer.inputs);
    }
    layer.bias = dense_.Add({name + "/bias", 1, outputs, is_output ? spec_.initial_bias : 0}, 1);
    layers_.push_back(layer);
    inputs = outputs;
  }
}

void Network::AddLinearLayer() {
  Layer layer{.owner = &wide_, .inputs = number_width_, .outputs = Padded(1)};
  layer.weights = wide_.Add({"wide/number_weights", spec_.features.numbers, 1}, number_width_);
  if (!spec_.deep) layer.bias = dense_.Add({"output/bias", 1, 1, spec_.initial_bias}, 1);
  linear_ = layer;
}

void Network::PlanActivations(MemoryPlan& plan, uint64_t examples, Activations& activations) const {
  constexpr MemoryPlan::Purpose kActivations{"activations", "lower --train-batch-size and --eval-batch-size"};
  constexpr auto kZero = MemoryPlan::Contents::kZero;  // Padding is never written.
  plan.OnDevice(kActivations, examples * input_pitch_, activations.input, kZero);
  if (spec_.wide) plan.OnDevice(kActivations, examples * layout_.wide_terms, activations.wide_terms);
  activations.outputs.resize(layers_.size());
  for (size_t i = 0; i < layers_.size(); ++i) {
    plan.OnDevice(kActivations, examples * layers_[i].outputs, activations.outputs[i]);
  }
  if (linear_) plan.OnDevice(kActivations, examples * linear_->outputs, activations.linear_output);
  if (use_ != Use::kTraining) return;
  activations.output_gradients.resize(layers_.size());
  for (size_t i = 0; i + 1 < layers_.size(); ++i) {
    plan.OnDevice(kActivations, examples * layers_[i].outputs, activations.output_gradients[i]);
  }
  plan.OnDevice(kActivations, examples * Padded(1), activations.logit_gradient, kZero);
  plan.OnDevice(kScratchPurpose, kWeightGradientScratchFloats, activations.gradient_scratch);
}

void Network::Start(Backend& backend) const {
  std::copy(layout_.blends.begin(), layout_.blends.end(), blends_.host.begin());
  blends_.Upload(backend, Stream::kCompute, blends_.host.size());
  for (const DenseWeights* each : weights()) {
    each->Initialize(spec_.seed);
    each->Upload(backend);
  }
}

PoolOperands Network::PoolInto(const Activations& activations, const Batch& batch) const {
  const int wide_tables = spec_.wide ? layout_.wide_terms : 0;
  return {batch.numbers(),
          embedding_width_,
          Input(activations, batch.examples()),
          {activations.wide_terms.data(), batch.examples(), wide_tables, wide_tables}};
}

void Network::ApplyBlends(Backend& backend, Matrix<float> input, bool is_backward) const {
  if (layout_.blends.empty()) return;
  backend.ApplyBlends(
      {blends_.device.data(), static_cast<int>(layout_.blends.size()), widest_blend_, input, is_backward});
}

Matrix<const float> Network::Apply(Backend& backend, const Layer& layer, Matrix<const float> input,
                                   std::span<float> output) const {
  const Matrix<float> result = layer.OutputIn(output, input.rows);
  backend.Forward({input, layer.Weights(), layer.bias ? dense_.DeviceWeights(*layer.bias) : nullptr,
                   layer.negative_slope, result});
  return result;
}

void Network::Forward(Backend& backend, const Activations& activations, const Batch& batch, Use use) const {
  if (batch.examples() == 0) return;
  const PoolOperands pooled = PoolInto(activations, batch);
  ApplyBlends(backend, pooled.input, false);
  LossOperands loss{.kind = spec_.loss, .wide_terms = pooled.wide_terms};
  if (use == Use::kTraining) loss.logit_gradient = LogitGradient(activations, batch.examples());
  if (linear_) loss.linear = Apply(backend, *linear_, Numbers(pooled.input), activations.linear_output);
  if (spec_.deep) loss.deep = pooled.input;
  for (size_t i = 0; i < layers_.size(); ++i)
    loss.deep = Apply(backend, layers_[i], loss.deep, activations.outputs[i]);
  batch.Attach(loss);
  backend.Loss(loss);
}

// Gradients are summed as they become ready, from the last layer to the first. Those of the embeddings take
// their place in the input, which is still in cache and no longer needed. A rank without examples only adds
// its zeros.
RowGradients Network::Backward(Backend& backend, Communicator& devices, const Activations& activations,
                               int examples) const {
  constexpr size_t kLeastBucketFloats = 1 << 15;  // A smaller allreduce is all latency.
  if (examples == 0) {
    for (const DenseWeights* each : weights()) backend.Clear(each->DeviceGradients());
  }
  const Matrix<float> first_input = Input(activations, examples);
  const RowGradients of_rows{first_input, LogitGradient(activations, examples)};
  Matrix<const float> gradient = of_rows.logit;
  const auto find_weight_gradient = [&](const Layer& layer, Matrix<const float> input) {
    if (examples == 0) return;
    backend.WeightGradient(
        {input,
         gradient,
         {layer.owner->DeviceGradients(layer.weights), layer.inputs, layer.outputs, layer.outputs},
         layer.bias ? dense_.DeviceGradients(*layer.bias) : nullptr,
         activations.gradient_scratch.data()});
  };
  if (linear_) find_weight_gradient(*linear_, Numbers(first_input));
  devices.AllReduce(wide_.DeviceGradients());

  std::span<float> unreduced = dense_.DeviceGradients();
  for (auto i = std::ssize(layers_) - 1; i > 0; --i) {
    const Layer& below = layers_[i - 1];
    const Matrix<float> input = below.OutputIn(activations.outputs[i - 1], examples);
    const Matrix<float> input_gradient = below.OutputIn(activations.output_gradients[i - 1], examples);
    find_weight_gradient(layers_[i], input);
    if (const std::span<float> ready = unreduced.subspan(layers_[i].weights);
        ready.size() >= kLeastBucketFloats) {
      devices.AllReduce(ready);
      unreduced = unreduced.first(layers_[i].weights);
    }
    if (examples > 0) {
      backend.InputGradient({gradient, layers_[i].Weights(), input, below.negative_slope, input_gradient});
    }
    gradient = input_gradient;
  }
  if (!layers_.empty()) find_weight_gradient(layers_[0], first_input);
  devices.AllReduce(unreduced);
  if (layers_.empty() || examples == 0 || embedding_width_ == 0) return of_rows;
  backend.InputGradient({gradient,
                         layers_[0].Weights().Rows(0, embedding_width_),
                         {},
                         kNoActivation,
                         first_input.Columns(0, embedding_width_)});
  ApplyBlends(backend, first_input, true);
  return of_rows;
}

}  // namespace tessera::engine
