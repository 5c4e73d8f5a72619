#include "engine/job/settings.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/features/cell.h"

namespace tessera {
namespace {

float DefaultRate(pb::Optimizer::Type type, Part part) {
  const bool dense = part == Part::kDense;
  if (type == pb::Optimizer::SGD) return dense ? 0.05F : 0.5F;
  if (type == pb::Optimizer::ADAM) return dense ? 0.001F : 0.003F;
  return dense ? 0.01F : 0.05F;
}

Rule RuleOf(pb::Optimizer::Type type, Part part) {
  switch (type) {
    case pb::Optimizer::SGD:
      return Rule::kSgd;
    case pb::Optimizer::ADAGRAD:
      return Rule::kAdagrad;
    case pb::Optimizer::ROWWISE_ADAGRAD:
      return part == Part::kEmbedding ? Rule::kRowwiseAdagrad : Rule::kAdagrad;
    case pb::Optimizer::ADAM:
      return Rule::kAdam;
    case pb::Optimizer::FTRL:
      break;
  }
  return Rule::kFtrl;
}

OptimizerSpec OptimizerSpecOf(const pb::Training& training, Part part) {
  const pb::Optimizer o = OptimizerOf(training, part);
  return {.rule = {.kind = RuleOf(o.type(), part),
                   .rate = o.learning_rate(),
                   .initial_accumulator = o.initial_accumulator(),
                   .epsilon = o.epsilon(),
                   .beta1 = o.beta1(),
                   .beta2 = o.beta2(),
                   .l1 = o.l1(),
                   .l2 = o.l2()},
          .mean_loss = o.has_loss_reduction() ? o.loss_reduction() == pb::Optimizer::MEAN
                                              : o.type() == pb::Optimizer::SGD};
}

LabelSpec LabelSpecOf(const pb::Job& job) {
  const pb::Label& label = job.label();
  LabelSpec spec{label.column(), label.weight_column(), job.model().loss() == pb::Model::LOGISTIC};
  for (const std::string& value : label.positive()) spec.positive.push_back(NormalizeLabel(value));
  for (const std::string& value : label.negative()) spec.negative.push_back(NormalizeLabel(value));
  if (!spec.is_class) {
    spec.mean = label.mean();
    spec.stddev = label.stddev();
  }
  return spec;
}

ColumnFeature ColumnFeatureOf(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  ColumnFeature feature{.is_bag = column.type() == pb::Column::MULTI, .name = column.name()};
  if (column.type() == pb::Column::NUMERIC) {
    feature.kind = ColumnFeature::Kind::kNumber;
    feature.scale = {column.transform() == pb::Column::LOG, column.mean(), 1 / column.stddev(),
                     column.clip()};
    feature.scaled_missing = column.has_missing_value() ? feature.scale.Apply(column.missing_value()) : 0;
    feature.bin_boundaries.assign(column.bin_boundaries().begin(), column.bin_boundaries().end());
    feature.rows = column.bins() > 0 ? feature.bin_boundaries.size() + 2 : 0;
  } else if (column.has_identity_rows()) {
    feature.kind = ColumnFeature::Kind::kIdentity;
    feature.rows = column.identity_rows();
  } else {
    feature.rows = column.has_hash_buckets() ? column.hash_buckets() : defaults.hash_buckets();
  }
  return feature;
}

absl::StatusOr<CrossFeature> CrossFeatureOf(const pb::Cross& cross, const pb::FeatureDefaults& defaults,
                                            const std::vector<ColumnFeature>& columns) {
  CrossFeature feature{.rows = static_cast<uint64_t>(cross.has_hash_buckets() ? cross.hash_buckets()
                                                                              : defaults.hash_buckets())};
  for (const std::string& name : cross.columns()) {
    const auto column =
        std::find_if(columns.begin(), columns.end(), [&](const auto& each) { return each.name == name; });
    if (column == columns.end()) {
      return BadJob("cross %s: %s is the label, the weight or ignored", Quote(CrossName(cross)), Quote(name));
    }
    feature.columns.push_back(static_cast<int>(column - columns.begin()));
    feature.is_bag |= column->is_bag;
  }
  return feature;
}

// Returns the new table's index, or -1 if the feature has no weights.
template <typename Settings>
int AddTable(const pb::Job& job, const std::string& name, uint64_t rows, const Settings& own, int default_dim,
             std::vector<TableSpec>& tables) {
  const int dim = own.has_embedding_dim() ? own.embedding_dim() : default_dim;
  const TableSpec table{name, rows, HasPart(job.model(), Part::kEmbedding) ? dim : 0,
                        HasPart(job.model(), Part::kWide),
                        (own.has_pooling() ? own.pooling() : job.features().pooling()) == pb::MEAN};
  if (rows == 0 || (table.dim == 0 && !table.wide)) return -1;
  tables.push_back(table);
  return static_cast<int>(tables.size()) - 1;
}

double IdsPerRow(const pb::Column& column) { return column.has_mean_bag_size() ? column.mean_bag_size() : 1; }

absl::StatusOr<FeatureSchema> FeatureSchemaOf(const pb::Job& job) {
  FeatureSchema schema{.label = LabelSpecOf(job),
                       .multi_separator = job.input().multi_separator()[0],
                       .max_ids_per_row = static_cast<uint32_t>(job.input().max_ids_per_row())};
  std::vector<const pb::Column*> columns;
  for (const pb::Column& column : job.columns()) {
    if (column.type() == pb::Column::IGNORE) continue;
    columns.push_back(&column);
    schema.columns.push_back(ColumnFeatureOf(column, job.features()));
    if (column.type() == pb::Column::NUMERIC) schema.columns.back().number = schema.numbers++;
  }
  for (const pb::Cross& cross : job.crosses()) {
    TESSERA_ASSIGN_OR_RETURN(schema.crosses.emplace_back(),
                             CrossFeatureOf(cross, job.features(), schema.columns));
  }

  const int dim = job.features().embedding_dim();
  for (const bool bags : {false, true}) {
    schema.single_tables = static_cast<int>(schema.tables.size());
    for (size_t i = 0; i < columns.size(); ++i) {
      ColumnFeature& column = schema.columns[i];
      if (column.is_bag == bags) {
        column.table = AddTable(job, column.name, column.rows, *columns[i], dim, schema.tables);
        if (column.table >= 0) schema.tables.back().ids_per_row = IdsPerRow(*columns[i]);
      }
    }
    for (int i = 0; i < job.crosses_size(); ++i) {
      CrossFeature& cross = schema.crosses[i];
      if (cross.is_bag != bags) continue;
      const std::string name = CrossName(job.crosses(i));
      cross.table = AddTable(job, name, cross.rows, job.crosses(i),
                             HasPart(job.model(), Part::kWide) ? 0 : dim, schema.tables);
      if (cross.table < 0) {
        return BadJob("cross %s: a deep model needs an embedding_dim above 0", Quote(name));
      }
      for (const int part : cross.columns) schema.tables.back().ids_per_row *= IdsPerRow(*columns[part]);
    }
  }
  for (int i = 0; i < schema.single_tables; ++i) {
    schema.tables[i].mean = false;  // The mean of one is its sum.
  }
  if (schema.tables.empty() && schema.numbers == 0) {
    return BadJob("there is no column to learn from, besides the label");
  }
  return schema;
}

}  // namespace

const char* PartName(Part part) {
  constexpr std::array kNames = {"wide", "embedding", "dense"};
  return kNames.at(static_cast<size_t>(part));
}

bool HasPart(const pb::Model& model, Part part) {
  return part == Part::kDense || model.type() != (part == Part::kWide ? pb::Model::DEEP : pb::Model::WIDE);
}

pb::Optimizer& OwnOptimizer(pb::Training& training, Part part) {
  if (part == Part::kWide) return *training.mutable_wide_optimizer();
  return part == Part::kEmbedding ? *training.mutable_embedding_optimizer()
                                  : *training.mutable_dense_optimizer();
}

pb::Optimizer OptimizerOf(const pb::Training& training, Part part) {
  const std::array own = {&training.wide_optimizer(), &training.embedding_optimizer(),
                          &training.dense_optimizer()};
  pb::Optimizer optimizer = training.optimizer();
  optimizer.MergeFrom(*own.at(static_cast<size_t>(part)));
  if (!optimizer.has_learning_rate()) optimizer.set_learning_rate(DefaultRate(optimizer.type(), part));
  return optimizer;
}

std::vector<int> HiddenLayers(const pb::Model& model) {
  std::vector<int> layers(model.hidden().begin(), model.hidden().end());
  if (!layers.empty()) return layers;
  for (int i = 0; i < (model.has_num_layers() ? model.num_layers() : 2); ++i) {
    // The nudge keeps 100 * 0.7^2 at 49, where binary fractions give 48.999...
    const double units = std::floor(model.first_layer_size() * std::pow(model.scale_factor(), i) + 1e-9);
    layers.push_back(static_cast<int>(std::clamp(units, 2.0, 1e9)));
  }
  return layers;
}

std::string CrossName(const pb::Cross& cross) { return absl::StrJoin(cross.columns(), ":"); }

std::optional<double> ParseFraction(const std::string& text) {
  double value = 0;
  return absl::SimpleAtod(text, &value) && value > 0 && value <= 1 ? std::optional(value) : std::nullopt;
}

TextOptions TextOptionsOf(const pb::Job& job) {
  const pb::Input& input = job.input();
  TextOptions options{.quoting = input.quoting(),
                      .column_names = {input.column_names().begin(), input.column_names().end()},
                      .expected_names = {job.label().column()},
                      .max_row_bytes = BlockSizesOf(input).max_row_bytes};
  for (const pb::Column& column : job.columns()) options.expected_names.push_back(column.name());
  if (input.has_format()) options.delimiters = input.format() == pb::Input::CSV ? ",;" : "\t";
  if (input.format() == pb::Input::CRITEO) {
    options.quoting = false;
    options.column_names = CriteoColumnNames();
  }
  return options;
}

BlockSizes BlockSizesOf(const pb::Input& input) {
  return {ParseBytes(input.block_size()).value_or(0), ParseBytes(input.max_row_size()).value_or(0)};
}

ReadOrder TrainingOrderOf(const pb::Job& job) {
  return {job.input().shuffle(), job.training().seed(), job.input().quoted_line_breaks(),
          job.input().scan_streams()};
}

absl::StatusOr<ModelSpec> ModelSpecOf(const pb::Job& job) {
  const pb::Model& model = job.model();
  ModelSpec spec{.wide = HasPart(model, Part::kWide),
                 .deep = HasPart(model, Part::kEmbedding),
                 .hidden = HiddenLayers(model),
                 .negative_slope = model.activation() == pb::Model::RELU ? kRelu : model.leaky_slope(),
                 .loss = model.loss() == pb::Model::LOGISTIC ? LossKind::kLogistic : LossKind::kSquared,
                 .seed = job.training().seed(),
                 .embedding_init_range = model.embedding_init_range(),
                 .layer_init_gain = model.layer_init_gain(),
                 .initial_bias = model.initial_bias(),
                 .wide_optimizer = OptimizerSpecOf(job.training(), Part::kWide),
                 .embedding_optimizer = OptimizerSpecOf(job.training(), Part::kEmbedding),
                 .dense_optimizer = OptimizerSpecOf(job.training(), Part::kDense)};
  TESSERA_ASSIGN_OR_RETURN(spec.features, FeatureSchemaOf(job));
  int64_t inputs = spec.features.numbers;
  for (const TableSpec& table : spec.features.tables) inputs += table.dim;
  if (spec.deep && inputs == 0) {
    return BadJob("the deep part has no input, since every embedding_dim is 0; use --model-type wide");
  }
  if (inputs > (1 << 24)) {
    return BadJob("the first layer would have %d inputs, and the limit is 2^24", inputs);
  }
  return spec;
}

absl::StatusOr<std::vector<PlacementWish>> PlacementWishesOf(const pb::Machine& machine,
                                                             const FeatureSchema& features) {
  const auto kind_of = [](pb::Placement placement) {
    constexpr std::array kKinds = {Placement::kReplicated, Placement::kSplit, Placement::kWhole};
    return kKinds.at(placement - pb::REPLICATED);
  };
  std::vector<std::string> names;
  for (const TableSpec& table : features.tables) names.push_back(table.name);
  std::vector<PlacementWish> wishes(names.size());
  if (machine.has_placement()) wishes.assign(names.size(), {kind_of(machine.placement())});
  for (const pb::TablePlacement& entry : machine.tables()) {
    bool matches = false;
    for (size_t t = 0; t < names.size(); ++t) {
      if (!MatchesGlob(entry.name(), names[t])) continue;
      matches = true;
      wishes[t] = entry.has_rank() ? PlacementWish{Placement::kWhole, entry.rank()}
                                   : PlacementWish{kind_of(entry.placement())};
    }
    if (!matches) {
      return BadJob("machine.tables: there is no table %s%s", Quote(entry.name()),
                    SuggestNearest(entry.name(), names));
    }
  }
  return wishes;
}

}  // namespace tessera
