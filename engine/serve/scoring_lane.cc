#include "engine/serve/scoring_lane.h"

#include <algorithm>
#include <cmath>

#include "engine/base/reason.h"
#include "engine/base/text.h"
#include "engine/config/engine_settings.h"
#include "engine/data/frame_reader.h"
#include "engine/embedding/tables/embedding_tables.h"
#include "engine/spec/public_status.h"
#include "kernels/cpu/cpu_backend.h"

namespace tessera::engine {
namespace {

// Enough to repay packing the layers' weights, and few enough for their rows to stay in cache.
constexpr int kExamplesAtOnce = 48;

}  // namespace

ScoringLane::ScoringLane(const OpenedModel& model, const RowFormat& format)
    : model_(model),
      format_(format),
      encoder_(model.spec.features, EncoderOptions::Labels::kNone),
      backend_(CreateCpuBackend(pool_)),
      capacity_(BatchCapacity::For(format, kExamplesAtOnce, 0)),
      batch_(plan_, format, capacity_, 0, model.spec.outputs()),
      shapes_(SparseFeaturesOf(model.spec.features, TableShapes(model.spec, Use::kScoring))),
      table_set_{
          .tables = shapes_.data(), .count = static_cast<int>(shapes_.size()), .min_dim = kMaxEmbeddingDim},
      indexes_(shapes_.size()) {
  uint64_t single_floats = 0;
  uint64_t widest_bag = 0;
  for (int t = 0; t < table_set_.count; ++t) {
    Table& shape = shapes_[t];
    if (t < format.single_tables) {
      single_floats += shape.row_floats;
    } else {
      widest_bag = std::max<uint64_t>(widest_bag, shape.row_floats);
    }
    table_set_.min_dim = std::min(table_set_.min_dim, shape.dim);
    table_set_.max_dim = std::max(table_set_.max_dim, shape.dim);
    // To the kernels it is a cache, in which a row's slot is its place among the gathered floats.
    shape.layout.pitch = 1;
    shape.cache_slots = kNoSlot;
  }
  constexpr MemoryPlan::Purpose kPurpose{"scoring"};
  plan_.OnHost(kPurpose, format.MaxBytes() / sizeof(uint64_t), row_);
  plan_.OnHost(kPurpose, (table_set_.max_dim + 2) * sizeof(float), packed_);
  plan_.OnHost(kPurpose, single_floats * capacity_.examples + widest_bag * capacity_.bag_keys, gathered_);
  model.network->PlanActivations(plan_, capacity_.examples, activations_);
}

// Calls body(example, table, key), which may replace the key.
template <typename Body>
void ScoringLane::ForEachKey(const Body& body) {
  const KeyBatch view = batch_.host_keys();
  uint64_t* keys = batch_.mutable_host_keys();
  for (int example = 0; example < view.examples; ++example) {
    for (int table = 0; table < table_set_.count; ++table) {
      const Bag bag = view.BagOf(example, table);
      for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) body(example, table, keys[i]);
    }
  }
}

absl::Status ScoringLane::GatherRows(const ServedTables& tables) {
  // Here each feature counts as a table.
  const auto stored = [&](int feature) { return model_.spec.features.SparseFeatureAt(feature).table; };
  for (int table = 0; table < table_set_.count; ++table) indexes_[table] = tables.IndexOf(stored(table));
  ForEachKey([&](int /*example*/, int table, uint64_t key) {
    if (indexes_[table] != nullptr) indexes_[table]->PrefetchBucket(key);
  });
  ForEachKey([&](int /*example*/, int table, uint64_t key) {
    if (indexes_[table] != nullptr) indexes_[table]->PrefetchRow(key);
  });
  absl::Status failure;
  const auto find = [&](int table, uint64_t key) -> const char* {
    if (indexes_[table] != nullptr) return indexes_[table]->Find(key);
    const absl::StatusOr<bool> found = failure.ok() ? tables.Read(stored(table), key, packed_.data()) : false;
    failure.Update(found.status());
    return found.value_or(false) ? packed_.data() : nullptr;
  };
  uint64_t floats = 0;
  ForEachKey([&](int example, int table, uint64_t& key) {
    const Table& shape = shapes_[table];
    float* row = &gathered_[floats];
    const char* const packed = find(table, key);
    if (packed == nullptr && counter_) counter_->NoteAbsentRow(example, table);
    if (packed != nullptr) {
      model_.tables[stored(table)].codec().ToTableRow(packed, shape.is_half, row);
    } else if (model_.spec.features.TableOfFeature(table).is_exact()) {
      std::fill_n(row, shape.WeightFloats(), 0.0F);
    } else {
      InitializeRow(shape, {}, key, row, 0, 1);
    }
    key = std::exchange(floats, floats + shape.WeightFloats());
  });
  return failure;
}

absl::Status ScoringLane::Run(const ServedTables& tables) {
  batch_.Seal();
  model_.ranges->Clamp(batch_);
  TESSERA_RETURN_IF_ERROR(GatherRows(tables));
  table_set_.values = gathered_.data();
  backend_->Pool(table_set_, batch_.keys(), model_.network->PoolInto(pass(), batch_));
  model_.network->Forward(pass(), batch_);
  return absl::OkStatus();
}

absl::Status ScoringLane::Answer(const ServedTables& tables, size_t first, std::span<Prediction> predictions,
                                 std::span<float> probabilities) {
  TESSERA_RETURN_IF_ERROR(Run(tables));
  const LabelSpec& label = model_.spec.features.label;
  for (int i = 0; i < batch_.examples(); ++i) {
    Prediction& prediction = predictions[first + i];
    const float value = batch_.prediction(i);
    if (!std::isfinite(value) && prediction.status.ok()) {
      prediction.status = ToPublic(WithReason(
          Reason::kDiverged,
          RunFailure("the prediction is not finite: the model has diverged, or a value is far too large")));
    }
    prediction.value = !prediction.status.ok() ? NAN : label.is_class ? value : label.Unscale(value);
    prediction.step = model_.saved.manifest.step();
    if (counter_ && prediction.status.ok()) counter_->Count(i);
    for (size_t c = 0; !probabilities.empty() && c < label.classes.size(); ++c) {
      probabilities[(first + i) * label.classes.size() + c] =
          prediction.status.ok() ? batch_.probabilities(i)[c] : NAN;
    }
  }
  return absl::OkStatus();
}

absl::Status ScoringLane::CheckRoom(size_t examples, std::span<Prediction> predictions,
                                    std::span<float> probabilities) const {
  if (predictions.size() != examples) {
    return BadJob("the batch has %d examples, and there is room for %d predictions", examples,
                  predictions.size());
  }
  if (const size_t classes = model_.spec.features.label.classes.size();
      !probabilities.empty() && probabilities.size() != classes * examples) {
    return BadJob(
        "the batch has %d examples and the model %d classes, and there is room for %d probabilities",
        examples, classes, probabilities.size());
  }
  return absl::OkStatus();
}

absl::Status ScoringLane::Score(const ServedTables& tables, const FrameData& frame,
                                std::span<Prediction> predictions, std::span<float> probabilities) {
  TESSERA_RETURN_IF_ERROR(CheckRoom(frame.rows(), predictions, probabilities));
  FrameReader reader;
  TESSERA_RETURN_IF_ERROR(reader.Open(frame, ColumnNamesOf(model_.spec.features),
                                      BlockSizesOf(model_.saved.manifest.job().input()).max_row_bytes));
  const size_t classes = probabilities.empty() ? 0 : model_.spec.features.label.classes.size();
  for (size_t first = 0; first < predictions.size();) {
    TESSERA_ASSIGN_OR_RETURN(const Cells cells, reader.Read(1));
    const ExampleRows rows(reader.layout(), cells);
    TESSERA_RETURN_IF_ERROR(Score(tables, rows, predictions.subspan(first, rows.size()),
                                  probabilities.subspan(first * classes, rows.size() * classes)));
    first += rows.size();
  }
  return absl::OkStatus();
}

absl::Status ScoringLane::Score(const ServedTables& tables, const ExampleRows& examples,
                                std::span<Prediction> predictions, std::span<float> probabilities) {
  TESSERA_RETURN_IF_ERROR(encoder_.Bind(examples));
  TESSERA_RETURN_IF_ERROR(CheckRoom(examples.size(), predictions, probabilities));
  size_t first = 0;
  uint64_t bag_keys = 0;
  batch_.Clear(capacity_.examples);
  for (size_t i = 0; i < predictions.size(); ++i) {
    predictions[i].status = ToPublic(encoder_.Encode(examples, i, row()));
    if (batch_.examples() == capacity_.examples || bag_keys + row().bag_keys > capacity_.bag_keys) {
      TESSERA_RETURN_IF_ERROR(Answer(tables, std::exchange(first, i), predictions, probabilities));
      batch_.Clear(capacity_.examples);
      bag_keys = 0;
    }
    if (counter_ && !row().is_bad) counter_->Begin(batch_.examples(), encoder_, {format_, row()});
    batch_.Append(row());
    bag_keys += row().bag_keys;
  }
  return predictions.empty() ? absl::OkStatus() : Answer(tables, first, predictions, probabilities);
}

absl::StatusOr<std::vector<float>> ScoringLane::Embedding(const ServedTables& tables, std::string_view column,
                                                          const Value& value) {
  const FeatureSchema& features = model_.spec.features;
  const std::vector<std::string> names = ColumnNamesOf(features);
  const size_t index = std::ranges::find(names, column) - names.begin();
  if (index == names.size())
    return BadJob("the model has no column %s%s", Quote(column), SuggestNearest(column, names));
  const ColumnFeature* const found = features.columns[index].get();
  if (found->table < 0 || shapes_[found->table].dim == model_.spec.class_columns()) {
    return BadJob("the column %s has no embedding in this model", Quote(column));
  }
  std::vector<Value> values(names.size());
  values[index] = value;
  ExampleEncoder encoder(features, EncoderOptions::Labels::kNone);  // The lane's own stays bound.
  TESSERA_RETURN_IF_ERROR(encoder.Bind(Examples{names, values}));
  TESSERA_RETURN_IF_ERROR(encoder.Encode(Examples{names, values}, 0, row()));
  batch_.Clear(1);
  batch_.Append(row());
  TESSERA_RETURN_IF_ERROR(Run(tables));

  const Table& first = shapes_[found->table];
  const float* input = model_.network->PoolInto(pass(), batch_).input.data;
  int column_in_input = first.input_column;
  size_t parts = found->SparseFeatureCount();
  for (const Blend& blend : model_.network->input_layout().blends) {
    if (blend.parts_column != first.input_column) continue;
    column_in_input = blend.column;
    parts = 1;
  }
  std::vector<float> embedding;
  for (const float* part = input + column_in_input; parts-- > 0; part += first.dim) {
    embedding.insert(embedding.end(), part, part + first.dim - model_.spec.class_columns());
  }
  return embedding;
}

}  // namespace tessera::engine
