#include "engine/spec/settings.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"

namespace tessera::engine {
namespace {

float DefaultRate(pb::Optimizer::Type type, Part part) {
  const bool dense = part == Part::kDense;
  if (type == pb::Optimizer::SGD) return dense ? 0.05F : 0.5F;
  if (type == pb::Optimizer::ADAM) return dense ? 0.001F : 0.003F;
  return dense ? 0.01F : 0.05F;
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

const pb::Optimizer& OwnOptimizer(const pb::Training& training, Part part) {
  if (part == Part::kWide) return training.wide_optimizer();
  return part == Part::kEmbedding ? training.embedding_optimizer() : training.dense_optimizer();
}

pb::Optimizer OptimizerOf(const pb::Training& training, Part part) {
  pb::Optimizer optimizer = training.optimizer();
  optimizer.MergeFrom(OwnOptimizer(training, part));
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

std::vector<std::string> UsedColumns(const pb::Job& job) {
  std::vector<std::string> names;
  for (const pb::Column& column : job.columns()) {
    if (column.type() != pb::Column::IGNORE) names.push_back(column.name());
  }
  return names;
}

void EraseIgnoredColumns(pb::Job& job) {
  auto& columns = *job.mutable_columns();
  columns.erase(std::ranges::remove(columns, pb::Column::IGNORE, &pb::Column::type).begin(), columns.end());
}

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

bool ChecksChangeTraining(const pb::Training& training) {
  return training.has_patience() || training.has_plateau_factor() || training.refit();
}

bool MakesChecks(const pb::Training& training) {
  return ChecksChangeTraining(training) || training.holdout() > 0;
}

bool Decays(const pb::Training& training) { return training.decay() != pb::Training::NONE; }

std::string SeparatorOf(const pb::Input& input) {
  std::string plain;
  return absl::CUnescape(input.separator(), &plain) ? plain : input.separator();
}

bool TakesBytes(const pb::Input& input) { return absl::EqualsIgnoreCase(input.encoding(), "bytes"); }

const std::string& TimeFormatOf(const pb::Job& job, const std::string& column) {
  const auto own = std::ranges::find(job.columns(), column, &pb::Column::name);
  return own != job.columns().end() && own->has_time_format() ? own->time_format()
                                                              : job.features().time_format();
}

}  // namespace tessera::engine
