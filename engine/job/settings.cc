#include "engine/job/settings.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/features/cell.h"
#include "engine/job/deep_settings.h"
#include "engine/job/feature_schema.h"

namespace tessera::engine {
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
                   .l2 = o.l2(),
                   .penalty = part == Part::kEmbedding ? training.embedding_l2() : 0,
                   .weight_decay = o.weight_decay(),
                   .clip_norm = o.clip_norm()},
          .mean_loss = o.has_loss_reduction() ? o.loss_reduction() == pb::Optimizer::MEAN
                                              : o.type() == pb::Optimizer::SGD};
}

}  // namespace

const char* PartName(Part part) {
  constexpr std::array kNames = {"wide", "embedding", "dense"};
  return kNames.at(static_cast<size_t>(part));
}

bool HasPart(const pb::Model& model, Part part) {
  const pb::Model::Type type = model.type();
  if (part == Part::kWide)
    return type == pb::Model::WIDE || type == pb::Model::WIDE_DEEP || type == pb::Model::DEEPFM;
  return part == Part::kDense || type != pb::Model::WIDE;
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

std::optional<uint64_t> ParseShares(const std::string& text) {
  const size_t times = text.find('x');
  uint32_t count = 1;
  if (times != std::string::npos && !absl::SimpleAtoi(text.substr(0, times), &count)) return std::nullopt;
  const std::optional<uint64_t> bytes = ParseBytes(text.substr(times + 1));
  constexpr uint64_t kLeast = 1 << 10;  // Less is a fraction, or lacks its unit.
  if (!bytes || *bytes < kLeast || *bytes >> 44 != 0 || count >> 16 != 0) return std::nullopt;
  return count * *bytes;
}

bool SavesModel(const pb::Job& job) {
  return !job.training().has_checkpoint_steps() || job.training().checkpoint_steps() != 0;
}

bool IsSteered(const pb::Training& training) {
  return training.has_patience() || training.has_plateau_factor() || training.refit();
}

bool MakesChecks(const pb::Training& training) { return IsSteered(training) || training.holdout() > 0; }

bool Decays(const pb::Training& training) { return training.decay() != pb::Training::NONE; }

TextOptions TextOptionsOf(const pb::Job& job) {
  const pb::Input& input = job.input();
  TextOptions options{.quoting = input.quoting(),
                      .column_names = {input.column_names().begin(), input.column_names().end()},
                      .expected_names = {job.label().column()},
                      .max_row_bytes = BlockSizesOf(input).max_row_bytes};
  options.is_raw = input.encoding() == pb::Input::BYTES;
  for (const pb::Column& column : job.columns()) options.expected_names.push_back(column.name());
  if (!input.has_format()) return options;
  constexpr std::array kSyntaxes = {Syntax::kDelimited, Syntax::kDelimited, Syntax::kDelimited,
                                    Syntax::kLibsvm,    Syntax::kLibffm,    Syntax::kParquet};
  options.syntax = kSyntaxes.at(input.format() - pb::Input::CSV);
  options.delimiters = input.format() == pb::Input::CSV ? ",;" : "\t";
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
          .is_shared = true};
}

Holdout HoldoutOf(const pb::Job& job, Holdout::Side side) {
  const pb::Training& training = job.training();
  Holdout holdout{.share = training.holdout(), .side = side};
  if (training.holdout_by() == Holdout::kAllColumns) {
    for (const pb::Column& column : job.columns()) {
      if (column.type() != pb::Column::IGNORE) holdout.columns.push_back(column.name());
    }
  } else if (!training.holdout_by().empty()) {
    holdout.columns = {training.holdout_by()};
  }
  if (training.holdout_latest()) holdout.from = training.holdout_from();
  return holdout;
}

absl::StatusOr<ModelSpec> ModelSpecOf(const pb::Job& job, const IpRangeTables& ranges) {
  constexpr std::array kLosses = {LossKind::kLogistic, LossKind::kSquared, LossKind::kSoftmax};
  const pb::Model& model = job.model();
  ModelSpec spec{.wide = HasPart(model, Part::kWide),
                 .deep = HasPart(model, Part::kEmbedding),
                 .hidden = HiddenLayers(model),
                 .negative_slope = model.activation() == pb::Model::RELU ? kRelu : model.leaky_slope(),
                 .loss = kLosses.at(model.loss() - pb::Model::LOGISTIC),
                 .seed = job.training().seed(),
                 .embedding_init_range = model.embedding_init_range(),
                 .layer_init_gain = model.layer_init_gain(),
                 .initial_bias = model.initial_bias(),
                 .wide_optimizer = OptimizerSpecOf(job.training(), Part::kWide),
                 .embedding_optimizer = OptimizerSpecOf(job.training(), Part::kEmbedding),
                 .dense_optimizer = OptimizerSpecOf(job.training(), Part::kDense),
                 .interaction = InteractionSpecOf(model),
                 .dropout = job.training().dropout(),
                 .has_bf16_layers = job.precision() == pb::Job::BF16};
  if (!spec.deep && spec.loss == LossKind::kSoftmax) {  // Its rows are all class columns.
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
    constexpr std::array kKinds = {Placement::kReplicated, Placement::kSplit, Placement::kWhole};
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

}  // namespace tessera::engine
