#include "engine/config/engine_settings.h"

#include <array>

#include "absl/strings/match.h"
#include "engine/base/text.h"
#include "engine/config/feature_schema.h"
#include "engine/data/sparse_text.h"
#include "engine/embedding/tables/input_layout.h"
#include "engine/io/scratch_file.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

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
                   .l2 = o.l2(),
                   .penalty = part == Part::kEmbedding ? training.embedding_l2() : 0,
                   .weight_decay = o.weight_decay(),
                   .clip_norm = o.clip_norm()},
          .mean_loss = o.has_loss_reduction() ? o.loss_reduction() == pb::Optimizer::MEAN
                                              : o.type() == pb::Optimizer::SGD};
}

absl::Status CheckPairs(const ModelSpec& spec, int64_t embeddings) {
  const bool is_dlrm = spec.architecture.type() == pb::Model::DLRM;
  const char* name = is_dlrm ? "DLRM" : "DeepFM";
  const TableSpec* first = nullptr;
  for (const TableSpec& table : spec.features.tables) {
    if (table.dim == spec.class_columns()) continue;
    if (first == nullptr) first = &table;
    if (table.dim == first->dim) continue;
    return BadJob(
        "%s multiplies embeddings with each other, so they need one width, but %s has %d and %s has %d; give "
        "them the same embedding_dim",
        name, Quote(first->name), first->dim - spec.class_columns(), Quote(table.name),
        table.dim - spec.class_columns());
  }
  const int64_t vectors = embeddings + (is_dlrm && embeddings > 0 && spec.features.numbers > 0 ? 1 : 0);
  if (vectors < 2) {
    return BadJob(
        "%s multiplies pairs of embeddings, and these columns give %d; use `model.type=wide-deep`, or "
        "`features.numeric_bins` to give numbers embeddings",
        name, vectors);
  }
  constexpr int kMostVectors = 4096;
  if (is_dlrm && vectors > kMostVectors) {
    return BadJob(
        "DLRM would multiply every pair of %d embeddings, and the limit is %d; use `model.type=deepfm`",
        vectors, kMostVectors);
  }
  return absl::OkStatus();
}

// Whether the features suit the kind of model.
absl::Status CheckDeepInput(const ModelSpec& spec) {
  int64_t inputs = spec.features.numbers;
  for (const TableSpec& table : spec.features.tables) {
    inputs += int64_t{table.dim} * table.sparse_features;
    if (table.dim > kMaxEmbeddingDim) {
      return BadJob(
          "with a weight for each class, a row of %s would have %d, and the limit is %d; lower its "
          "embedding_dim",
          Quote(table.name), table.dim, kMaxEmbeddingDim);
    }
  }
  if (inputs > (1 << 24))
    return BadJob("the first layer would have %d inputs, and the limit is 2^24", inputs);
  int64_t embeddings = 0;
  for (const InputLayout::Field& field : InputLayout(spec.features).fields)
    embeddings += field.dim > spec.class_columns() ? 1 : 0;
  if (spec.deep && embeddings + spec.features.numbers == 0) {
    return BadJob("the deep part has no input, since every embedding_dim is 0; use `model.type=wide`");
  }
  const pb::Model::Type type = spec.architecture.type();
  return type == pb::Model::DEEPFM || type == pb::Model::DLRM ? CheckPairs(spec, embeddings)
                                                              : absl::OkStatus();
}

}  // namespace

TextOptions TextOptionsOf(const pb::Job& job) {
  const pb::Input& input = job.input();
  TextOptions options{.quoting = input.quoting(),
                      .column_names = {input.column_names().begin(), input.column_names().end()},
                      .expected_names = {job.label().column()},
                      .max_row_bytes = BlockSizesOf(input).max_row_bytes};
  options.separator = SeparatorOf(input);
  options.has_backslashes = input.backslash_quotes();
  options.is_raw = TakesBytes(input);
  if (!options.is_raw && !absl::EqualsIgnoreCase(input.encoding(), "utf-8") &&
      !absl::EqualsIgnoreCase(input.encoding(), "utf8"))
    options.encoding = input.encoding();
  options.takes_binary = job.features().fold_spellings();
  options.has_weights = job.label().weight_column() == kLabelWeightColumn;
  options.sparse_names = UsedColumns(job);
  for (const pb::Column& column : job.columns()) options.expected_names.push_back(column.name());
  if (!input.has_format()) return options;
  constexpr std::array kSyntaxes = {Syntax::kDelimited, Syntax::kDelimited, Syntax::kDelimited,
                                    Syntax::kLibsvm,    Syntax::kLibffm,    Syntax::kParquet,
                                    Syntax::kJsonLines};
  options.syntax = kSyntaxes.at(input.format() - pb::Input::CSV);
  options.delimiters = input.format() == pb::Input::CSV ? ",;\x01|" : "\t";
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
  // A position must mean the same on any number of ranks, so training always cuts its files as for several.
  return {.shuffle = job.input().shuffle(),
          .seed = job.training().seed(),
          .quoted_line_breaks = job.input().quoted_line_breaks(),
          .scan_streams = job.input().scan_streams(),
          .is_shared = true,
          .parallel_streams = job.input().parallel_streams()};
}

Holdout HoldoutOf(const pb::Job& job, Holdout::Side side) {
  const pb::Training& training = job.training();
  Holdout holdout{.share = training.holdout(), .side = side};
  if (training.holdout_by() == Holdout::kAllColumns) {
    holdout.columns = UsedColumns(job);
  } else if (!training.holdout_by().empty()) {
    holdout.columns = {training.holdout_by()};
  }
  if (training.holdout_latest()) holdout.from = training.holdout_from();
  holdout.time_format = TimeFormat(TimeFormatOf(job, training.holdout_by()));
  return holdout;
}

absl::StatusOr<ModelSpec> ModelSpecOf(const pb::Job& job, const IpRangeTables& ranges) {
  const pb::Model& model = job.model();
  ModelSpec spec;
  spec.wide = HasPart(model, Part::kWide);
  spec.deep = HasPart(model, Part::kEmbedding);
  spec.hidden = HiddenLayers(model);
  spec.negative_slope = model.activation() == pb::Model::RELU ? kRelu : model.leaky_slope();
  spec.seed = job.training().seed();
  spec.embedding_init_range = model.embedding_init_range();
  spec.layer_init_gain = model.layer_init_gain();
  spec.initial_bias = model.initial_bias();
  spec.wide_optimizer = OptimizerSpecOf(job.training(), Part::kWide);
  spec.embedding_optimizer = OptimizerSpecOf(job.training(), Part::kEmbedding);
  spec.dense_optimizer = OptimizerSpecOf(job.training(), Part::kDense);
  spec.architecture = model;
  spec.dropout = job.training().dropout();
  spec.is_bf16 = job.precision() == pb::Job::BF16;
  if (!spec.deep && spec.outputs() > 1) {  // Its rows are all class columns.
    spec.embedding_optimizer = spec.wide_optimizer;
    spec.embedding_init_range = 0;
  }
  TESSERA_ASSIGN_OR_RETURN(spec.features, FeatureSchemaOf(job, ranges));
  TESSERA_RETURN_IF_ERROR(CheckDeepInput(spec));
  return spec;
}

absl::StatusOr<std::vector<PlacementWish>> PlacementWishesOf(const pb::Machine& machine,
                                                             const FeatureSchema& features) {
  const auto kind_of = [](pb::Placement placement) {
    constexpr std::array kKinds = {Placement::kReplicated, Placement::kSplit, Placement::kWhole,
                                   Placement::kPooled};
    return kKinds.at(placement - pb::REPLICATED);
  };
  std::vector<std::string> names;
  names.reserve(features.tables.size());
  for (const TableSpec& table : features.tables) names.push_back(table.name);
  std::vector<PlacementWish> wishes(names.size());
  if (machine.has_placement()) wishes.assign(names.size(), {kind_of(machine.placement())});
  for (const pb::TablePlacement& entry : machine.tables()) {
    bool matches = false;
    for (size_t t = 0; t < names.size(); ++t) {
      if (!MatchesGlob(entry.name(), names[t])) continue;
      matches = true;
      if (features.tables[t].is_exact() && entry.name() == names[t] && entry.placement() != pb::SPLIT) {
        return BadJob("machine.tables: %s is EXACT, and those are always split", Quote(names[t]));
      }
      wishes[t] = entry.has_rank() ? PlacementWish{Placement::kWhole, entry.rank()}
                                   : PlacementWish{kind_of(entry.placement())};
    }
    if (!matches) {
      return BadJob("machine.tables: there is no table %s%s", Quote(entry.name()),
                    SuggestNearest(entry.name(), names));
    }
  }
  for (size_t t = 0; t < names.size(); ++t) {
    if (features.tables[t].is_exact()) wishes[t] = {Placement::kSplit};
  }
  return wishes;
}

std::string SpillDirectory(const pb::Job& job) {
  if (!job.machine().has_spill_dir()) return ScratchFile::DirectoryFor(job.job_dir());
  return job.machine().spill_dir() == "none" ? "" : job.machine().spill_dir();
}

}  // namespace tessera::engine
