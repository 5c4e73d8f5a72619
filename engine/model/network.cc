#include "engine/model/network.h"

#include <algorithm>

#include "engine/model/models.h"

namespace tessera::engine {
namespace {

// Whole cache lines, and never a large power of two, which would put every row in the same cache sets.
int64_t PitchFor(int width) {
  constexpr int kFloatsPerLine = 16;
  const int pitch = RoundUp(width, kFloatsPerLine);
  return pitch % 256 == 0 ? pitch + kFloatsPerLine : pitch;
}

std::vector<ClassWeightSplit::Field> FieldsOf(const InputLayout& layout, int class_columns) {
  std::vector<ClassWeightSplit::Field> fields;
  int column = 0;
  for (const InputLayout::Field& field : layout.fields) {
    fields.push_back({field.column, column, field.dim - class_columns});
    column += fields.back().dim;
  }
  return fields;
}

template <typename T>
int WidestOf(const std::vector<T>& list) {
  int widest = 0;
  for (const T& each : list) widest = std::max(widest, each.dim);
  return widest;
}

template <typename T>
void UploadList(Backend& backend, const std::vector<T>& list, const Mirrored<T>& copy) {
  std::copy_n(list.begin(), copy.host.size(), copy.host.begin());
  copy.Upload(backend, Stream::kCompute, copy.host.size());
}

}  // namespace

Network::Network(MemoryPlan& plan, const ModelSpec& spec, Use use)
    : spec_(spec),
      use_(use),
      layout_(spec.features),
      fields_(FieldsOf(layout_, spec.class_columns())),
      graph_(spec, use, spec.is_bf16 && plan.device() == DeviceKind::kCuda) {
  const GraphInputs inputs = AddInputs();
  head_ = BuildModel(graph_, inputs);
  graph_.Finish({&head_, 1}, inputs.embeddings);
  graph_.dense.Plan(plan);
  graph_.wide.Plan(plan);
  plan.OnBoth({"tables: directories"}, layout_.blends.size(), blends_);
  plan.OnBoth({"tables: directories"}, spec.class_columns() > 0 ? fields_.size() : 0, device_fields_);
}

GraphInputs Network::AddInputs() {
  const int width = fields_.empty() ? 0 : fields_.back().input_column + fields_.back().dim;
  const int numbers = spec_.features.numbers;
  const int classes = spec_.class_columns();
  const bool is_packed = PacksInput(spec_);
  const int number_column = is_packed ? width : Padded(width);
  // Without a deep part the wide part's layer holds the bias, so it needs an input even without numbers.
  const int columns = Padded(number_column + std::max(numbers, spec_.deep ? 0 : 1));
  const int pooled_column = Padded(layout_.parts_width);
  const int input_column = pooled_column + (classes > 0 ? Padded(layout_.embedding_width) : 0);
  row_ = graph_.activations.AddWithPitch(input_column + columns, PitchFor(input_column + columns));
  pooled_ = row_.Columns(pooled_column, row_.columns - pooled_column);
  input_ = row_.Columns(input_column, columns);
  number_column_ = input_column - pooled_column + number_column;
  wide_terms_ = graph_.activations.Add(spec_.wide && spec_.outputs() == 1 ? layout_.wide_terms : 0);
  class_sums_ = graph_.activations.Add(classes);

  const GraphInputs inputs{
      .embeddings = graph_.AddInput({{width}}, input_.Columns(0, Padded(width))),
      .embedding_count =
          static_cast<int>(std::ranges::count_if(fields_, [](const auto& field) { return field.dim > 0; })),
      .widest_embedding = WidestOf(fields_),
      .numbers = graph_.AddInput({{numbers, columns - number_column}},
                                 input_.Columns(number_column, columns - number_column)),
      .all =
          graph_.AddInput(is_packed ? ValueShape{{width + numbers}} : ValueShape{{width}, {numbers}}, input_),
      .class_sums = classes > 0 ? graph_.AddInput({{classes, classes}}, class_sums_) : nullptr};
  if (width > 0) inputs.all->gradient_owner = inputs.embeddings->gradient_owner = inputs.embeddings;
  return inputs;
}

void Network::DryRun(Backend& backend, const Activations& activations, std::span<const int> sizes) const {
  for (const int examples : sizes) {
    graph_.Forward({backend, activations, examples, nullptr});
    if (use_ != Use::kTraining) continue;
    const TrainingStep step;
    graph_.Forward({backend, activations, examples, &step});
    graph_.Backward({backend, activations, examples, &step});
  }
  for (const std::span<float> buffer : activations.buffers) backend.Clear(buffer);
}

void Network::Start(Backend& backend) const {
  UploadList(backend, layout_.blends, blends_);
  UploadList(backend, fields_, device_fields_);
  for (const DenseWeights* each : weights()) {
    each->Initialize(spec_.seed);
    each->Upload(backend);
  }
}

PoolOperands Network::PoolInto(const Pass& pass, const Batch& batch) const {
  return {batch.numbers(), number_column_, pass[pooled_], WideTerms(pass)};
}

Matrix<const float> Network::FirstWeights() const {
  return graph_.dense.DeviceMatrix(0, graph_.first_layer.inputs, graph_.first_layer.output.columns)
      .As<const float>();
}

void Network::MultiplyRows(const Pass& pass, const Batch& batch) const {
  const FirstLayer& layer = graph_.first_layer;
  pass.by_rows->Forward({.weights = FirstWeights(),
                         .bias = graph_.dense.DeviceWeights(layer.bias),
                         .negative_slope = layer.negative_slope,
                         .output = pass[layer.output],
                         .pooled = PoolInto(pass, batch)});
}

void Network::LearnRows(const Pass& pass, const RowRules& rules) const {
  const Matrix<const float> weights = FirstWeights();
  pass.by_rows->Backward(rules, weights,
                         {pass[graph_.first_layer.output_gradient], pass[head_.logit_gradient]},
                         {graph_.dense.DeviceGradients(0), weights.rows, weights.columns, weights.pitch});
}

Matrix<float> Network::WideTerms(const Pass& pass) const {
  return {pass[wide_terms_].data,
          pass.by_rows == nullptr ? wide_terms_.columns : std::min(wide_terms_.columns, 1), pass.examples,
          pass.examples};
}

void Network::ApplyBlends(const Pass& pass, bool is_backward) const {
  if (layout_.blends.empty()) return;
  pass.backend.ApplyBlends({blends_.device.data(), static_cast<int>(layout_.blends.size()),
                            WidestOf(layout_.blends), pass[pooled_], is_backward});
}

void Network::SplitClassWeights(const Pass& pass, bool is_backward) const {
  if (spec_.class_columns() == 0) return;
  pass.backend.SplitClassWeights(
      {device_fields_.device.data(), static_cast<int>(fields_.size()), WidestOf(fields_), pass[pooled_],
       pass[input_],
       is_backward ? pass[head_.logit_gradient].Columns(0, spec_.class_columns()) : pass[class_sums_],
       is_backward});
}

void Network::Forward(const Pass& pass, const Batch& batch) const {
  if (pass.examples == 0) return;
  // Rows that pad the batch have no input and no gradient, so they add nothing to any sum.
  const auto clear_padding = [&](Matrix<float> rows) {
    pass.backend.Clear({rows.Row(batch.examples()), rows.Row(pass.examples)});
  };
  if (pass.examples > batch.examples()) {
    clear_padding(pass[row_]);
    if (pass.step != nullptr) clear_padding(pass[head_.logit_gradient]);
  }
  Forward(pass, batch, WideTerms(pass));
}

void Network::Forward(const Pass& pass, const Batch& batch, Matrix<const float> wide_terms) const {
  ApplyBlends(pass, false);
  SplitClassWeights(pass, false);
  graph_.Forward(pass);
  LossOperands loss = head_.Operands(pass);
  loss.wide_terms = wide_terms;
  batch.Attach(loss, pass.first_example, pass.examples);
  pass.backend.Loss(loss);
}

void Network::Backward(const Pass& pass) const {
  graph_.Backward(pass);
  if (pass.examples == 0) return;
  SplitClassWeights(pass, true);
  ApplyBlends(pass, true);
}

void Network::Backward(const Pass& pass, Communicator& devices) const {
  std::array sums = {GradientSum(devices, graph_.wide), GradientSum(devices, graph_.dense)};
  Pass summed = pass;
  summed.gradient_sums = sums;
  Backward(summed);
}

void Network::Learn(const Pass& pass, const Pass& tile, const Batch& batch) const {
  const Matrix<float> terms = WideTerms(pass);
  Forward(tile, batch, terms.rows > 0 ? terms.Columns(tile.first_example, tile.examples) : terms);
  Backward(tile);
}

}  // namespace tessera::engine
