#include "engine/model/model.h"

#include <algorithm>
#include <cmath>

namespace tessera {
namespace {

int Padded(int width) { return RoundUp(width, kColumnMultiple); }

// Whole cache lines, and never a large power of two, which would put every row in the same cache sets.
int64_t PitchFor(int width) {
  constexpr int kFloatsPerLine = 16;
  const int pitch = RoundUp(width, kFloatsPerLine);
  return pitch % 256 == 0 ? pitch + kFloatsPerLine : pitch;
}

}  // namespace

Model::Model(MemoryPlan& plan, const ModelSpec& spec, Use use, std::span<const uint64_t> table_capacities,
             int max_examples, uint64_t max_keys)
    : spec_(spec),
      tables_(plan, spec, use, table_capacities),
      dense_(spec.dense_optimizer, use),
      wide_(spec.wide_optimizer, use),
      embedding_width_(Padded(tables_.embedding_width())),
      // Without a deep part the linear layer holds the bias, so it exists even without numbers.
      number_width_(Padded(std::max(spec.features.numbers, spec.deep ? 0 : 1))),
      input_pitch_(PitchFor(embedding_width_ + number_width_)) {
  if (spec.deep) AddDeepLayers();
  if (spec.wide && number_width_ > 0) AddLinearLayer();
  dense_.Plan(plan);
  wide_.Plan(plan);
  PlanBuffers(plan, use, max_examples, max_keys);
}

void Model::AddDeepLayers() {
  const int numbers = spec_.features.numbers;
  int inputs = tables_.embedding_width() + numbers;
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

void Model::AddLinearLayer() {
  Layer layer{.owner = &wide_, .inputs = number_width_, .outputs = Padded(1)};
  layer.weights = wide_.Add({"wide/number_weights", spec_.features.numbers, 1}, number_width_);
  if (!spec_.deep) layer.bias = dense_.Add({"output/bias", 1, 1, spec_.initial_bias}, 1);
  linear_ = layer;
}

void Model::PlanBuffers(MemoryPlan& plan, Use use, int max_examples, uint64_t max_keys) {
  constexpr MemoryPlan::Purpose kActivations{"activations", "lower --train-batch-size and --eval-batch-size"};
  constexpr MemoryPlan::Purpose kScratch{"scratch for sorting and summing", "lower --train-batch-size"};
  constexpr auto kZero = MemoryPlan::Contents::kZero;  // Padding is never written.
  const auto examples = static_cast<uint64_t>(max_examples);
  plan.OnDevice(kActivations, examples * input_pitch_, input_, kZero);
  if (spec_.wide) plan.OnDevice(kActivations, examples * tables_.tables().size(), wide_terms_);
  for (Layer& layer : layers_) plan.OnDevice(kActivations, examples * layer.outputs, layer.output);
  if (linear_) plan.OnDevice(kActivations, examples * linear_->outputs, linear_->output);
  plan.OnDevice({"cuBLAS workspace"}, MatrixWorkspaceBytes(plan.device()), matrix_workspace_);
  if (use != Use::kTraining) return;
  for (size_t i = 0; i + 1 < layers_.size(); ++i) {
    plan.OnDevice(kActivations, examples * layers_[i].outputs, layers_[i].output_gradient);
  }
  plan.OnDevice(kActivations, examples * Padded(1), logit_gradient_, kZero);
  plan.OnDevice(kScratch, kWeightGradientScratchFloats, gradient_scratch_);
  plan.OnDevice(kScratch, GroupingScratchWords(plan.device(), max_keys), grouping_scratch_);
  plan.OnDevice(kScratch, RowUpdateScratchFloats(plan.device(), max_keys, tables_.device_view().max_dim),
                update_scratch_);
}

absl::Status Model::Start(Backend& backend) {
  backend.SetMatrixWorkspace(matrix_workspace_);
  tables_.Start(backend);
  for (const DenseWeights* weights : dense_weights()) {
    weights->Initialize(spec_.seed);
    weights->Upload(backend);
  }
  return backend.Finish();
}

ParameterCounts Model::CountParameters() const {
  ParameterCounts counts{0, static_cast<uint64_t>(wide_.ParameterCount()),
                         static_cast<uint64_t>(dense_.ParameterCount())};
  for (const TableSpec& table : spec_.features.tables) {
    counts.embedding += table.rows * table.dim;
    counts.wide += table.wide ? table.rows : 0;
  }
  return counts;
}

Matrix<float> Model::LogitGradient(int examples) const {
  return {logit_gradient_.data(), examples, Padded(1), Padded(1)};
}

Matrix<float> Model::Output(const Layer& layer, int examples) {
  return {layer.output.data(), examples, layer.outputs, layer.outputs};
}

Matrix<const float> Model::Weights(const Layer& layer) {
  return {layer.owner->DeviceWeights(layer.weights), layer.inputs, layer.outputs, layer.outputs};
}

Matrix<const float> Model::Apply(Backend& backend, const Layer& layer, Matrix<const float> input) const {
  const Matrix<float> output = Output(layer, input.rows);
  backend.Forward({input, Weights(layer), layer.bias ? dense_.DeviceWeights(*layer.bias) : nullptr,
                   layer.negative_slope, output});
  return output;
}

void Model::Forward(Backend& backend, const Batch& batch, Matrix<float> logit_gradient) const {
  const int examples = batch.examples();
  const TableSet tables = tables_.device_view();
  const int wide_tables = spec_.wide ? tables.count : 0;
  const Matrix<float> wide_terms{wide_terms_.data(), examples, wide_tables, wide_tables};
  backend.Pool(tables, batch.keys(), {batch.numbers(), embedding_width_, Input(examples), wide_terms});

  LossOperands loss{.kind = spec_.loss, .wide_terms = wide_terms, .logit_gradient = logit_gradient};
  if (linear_) loss.linear = Apply(backend, *linear_, Numbers(examples));
  if (spec_.deep) loss.deep = Input(examples);
  for (const Layer& layer : layers_) loss.deep = Apply(backend, layer, loss.deep);
  batch.Attach(loss);
  backend.Loss(loss);
}

void Model::WeightGradient(Backend& backend, const Layer& layer, Matrix<const float> input,
                           Matrix<const float> output_gradient) const {
  backend.WeightGradient(
      {input,
       output_gradient,
       {layer.owner->DeviceGradients(layer.weights), layer.inputs, layer.outputs, layer.outputs},
       layer.bias ? dense_.DeviceGradients(*layer.bias) : nullptr,
       gradient_scratch_.data()});
}

// Leaves the gradient of the embeddings in their place in the input, which is still in cache and no longer
// needed.
void Model::Backward(Backend& backend, int examples) const {
  Matrix<const float> gradient = LogitGradient(examples);
  if (linear_) WeightGradient(backend, *linear_, Numbers(examples), gradient);
  if (layers_.empty()) return;
  for (size_t i = layers_.size() - 1; i > 0; --i) {
    const Layer& below = layers_[i - 1];
    const Matrix<float> input = Output(below, examples);
    const Matrix<float> input_gradient{below.output_gradient.data(), examples, below.outputs, below.outputs};
    WeightGradient(backend, layers_[i], input, gradient);
    backend.InputGradient({gradient, Weights(layers_[i]), input, below.negative_slope, input_gradient});
    gradient = input_gradient;
  }
  WeightGradient(backend, layers_[0], Input(examples), gradient);
  if (embedding_width_ == 0) return;
  backend.InputGradient({gradient,
                         Weights(layers_[0]).Rows(0, embedding_width_),
                         {},
                         kNoActivation,
                         Input(examples).Columns(0, embedding_width_)});
}

void Model::Prepare(Backend& backend, const Batch& batch) const {
  backend.GroupKeys(tables_.device_view(), {spec_.embedding_optimizer.rule, spec_.wide_optimizer.rule},
                    batch.keys(), batch.groups(), grouping_scratch_);
}

void Model::Score(Backend& backend, const Batch& batch) const { Forward(backend, batch, {}); }

void Model::Train(Backend& backend, const Batch& batch, int64_t step) const {
  const int examples = batch.examples();
  Forward(backend, batch, LogitGradient(examples));
  Backward(backend, examples);
  const RowRules rules{spec_.embedding_optimizer.ForStep(step, examples),
                       spec_.wide_optimizer.ForStep(step, examples)};
  backend.UpdateRows(tables_.device_view(), rules, batch.keys(), batch.groups(),
                     {Input(examples), LogitGradient(examples)}, update_scratch_.data());
  dense_.Update(backend, step, examples);
  wide_.Update(backend, step, examples);
}

}  // namespace tessera
