#include "engine/config/infer_label.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/base/text.h"
#include "engine/config/feature_schema.h"
#include "engine/features/cell.h"
#include "engine/features/feature_encoder.h"
#include "engine/features/number_marks.h"
#include "engine/features/statistics.h"
#include "kernels/formulas/keyed_random.h"
#include "kernels/formulas/loss.h"

namespace tessera::engine {

void LabelNumbers::Add(std::string_view cell, char delimiter) {
  double value = 0;
  const NumberKind kind = ParseAmount(cell, delimiter, value);
  words_ += static_cast<int>(kind == NumberKind::kWord || kind == NumberKind::kInvalid);
  if (kind != NumberKind::kNumber) return;
  ++numbers_;
  shares_ += static_cast<int>(value >= 0 && value <= 1);
  fractions_ += static_cast<int>(value > 0 && value < 1);
  are_class_numbers_ &= value == std::floor(value) && value >= 0 && value <= kMaxClasses;
  others_ += static_cast<int>(value != 0 && std::abs(value) != 1);
  if (distinct_.size() <= kMostClasses) distinct_.insert(value);
}

void LabelSample::Add(std::string_view cell, char delimiter) {
  if (double value = 0; !is_class_ && ParseAmount(cell, delimiter, value) == NumberKind::kNumber) {
    numbers_.push_back(value);
  }
  if (!is_class_ || cell.empty()) return;
  std::string label = NormalizeLabel(cell);
  ++counts_[label];
  if (label == "yes" || label == "no") spellings_.try_emplace(label, cell);
  ++rows_;
  runs_ += static_cast<int>(label != previous_);
  previous_ = std::move(label);
}

// In a mixed file, neighbouring labels differ as much as any two.
bool LabelSample::LooksSorted() const {
  if (is_class_) {
    constexpr double kTooFewToTell = 10;
    auto expected_runs = static_cast<double>(rows_);
    for (const auto& [value, count] : counts_) {
      expected_runs -= static_cast<double>(count * count) / static_cast<double>(rows_);
    }
    return expected_runs < kTooFewToTell || static_cast<double>(runs_) < 0.75 * expected_runs;
  }
  double near = 0;
  double far = 0;
  for (size_t i = 1; i < numbers_.size(); ++i) {
    near += std::abs(numbers_[i] - numbers_[i - 1]);
    far += std::abs(numbers_[i] - numbers_[KeyedRandom(0, i) % numbers_.size()]);
  }
  return near <= 0.75 * far;
}

int64_t LabelSample::CountOf(const google::protobuf::RepeatedPtrField<std::string>& spellings) const {
  std::set<std::string> values;
  for (const std::string& spelling : spellings) values.insert(NormalizeLabel(spelling));
  int64_t count = 0;
  for (const auto& [value, times] : counts_) count += values.contains(value) ? times : 0;
  return count;
}

std::vector<std::string> LabelSample::CommonestFirst() const {
  std::vector<std::string> values;
  values.reserve(counts_.size());
  for (const auto& entry : counts_) values.push_back(entry.first);
  std::ranges::sort(values, {}, [&](const std::string& value) {
    return std::pair(-counts_.at(value), std::string_view(value));
  });
  return values;
}

absl::Status LabelSample::ResolveClasses(pb::Label& label) const {
  constexpr std::array<std::array<const char*, 2>, 5> kUsual = {
      {{"1", "0"}, {"1", "-1"}, {"true", "false"}, {"yes", "no"}, {"t", "f"}}};
  int64_t best = 0;
  for (const auto& [positive, negative] : kUsual) {
    pb::Label candidate = label;
    candidate.clear_positive();
    candidate.clear_negative();
    candidate.add_positive(Spelled(positive));
    candidate.add_negative(Spelled(negative));
    const int64_t covered = CountOf(candidate.positive()) + CountOf(candidate.negative());
    if (covered > best) label = candidate;
    best = std::max(best, covered);
  }
  // With one class unseen, other values are more likely that class than mistakes.
  const bool both_seen = CountOf(label.positive()) > 0 && CountOf(label.negative()) > 0;
  if (best > 0 && (both_seen ? 2 * best > rows_ : rows_ - best <= std::max<int64_t>(1, rows_ / 100))) {
    return absl::OkStatus();
  }
  return BadJob(
      "the labels in column %s are %s. Say which is positive with `label.positive`; or predict a number with "
      "`model.loss=squared`, one of several classes with `model.loss=softmax`, or a rate from 0 to 1 with "
      "`model.loss=logistic`",
      Quote(label.column()), counts_.empty() ? "all empty" : QuoteSome(CommonestFirst()));
}

// Numbers come first, in their order, and then words.
absl::Status LabelSample::ListClasses(pb::Label& label) const {
  if (!label.classes().empty()) return absl::OkStatus();
  std::vector<std::string> classes = CommonestFirst();
  if (classes.size() < 2) {
    return BadJob(
        "the labels in column %s are %s, and `model.loss=softmax` needs two classes or more; list them with "
        "`label.classes=a,b,c`",
        Quote(label.column()), classes.empty() ? "all empty" : "all " + Quote(classes[0]));
  }
  if (classes.size() > kMaxClasses) {
    return BadJob(
        "column %s has %d different labels in the sample, and `model.loss=softmax` takes up to %d; to "
        "predict a number, use `model.loss=squared`",
        Quote(label.column()), classes.size(), kMaxClasses);
  }
  const auto rank = [](const std::string& name) {
    double number = 0;
    return std::pair(ParseNumber(name, ',', number) == NumberKind::kNumber ? number : HUGE_VAL,
                     std::string_view(name));
  };
  std::ranges::sort(classes, {}, rank);
  for (const std::string& each : classes) label.add_classes(Spelled(each));
  return absl::OkStatus();
}

absl::Status LabelSample::ResolveOtherClass(pb::Label& label) const {
  const bool wants_negative = label.negative().empty();
  const auto& given = wants_negative ? label.positive() : label.negative();
  const char* wanted = wants_negative ? "negative" : "positive";
  std::vector<std::string> others = CommonestFirst();
  for (const std::string& spelling : given) std::erase(others, NormalizeLabel(spelling));
  if (others.empty()) {
    return BadJob("the sample has no label but %s; give the other with `label.%s`", Quote(given[0]), wanted);
  }
  if (others.size() > 1 && CountOf(given) == 0) {
    return BadJob("no label in the sample is %s%s", Quote(given[0]), SuggestNearest(given[0], others));
  }
  // A rare third value is a mistake, which the reader reports with its line.
  if (others.size() > 1 && counts_.at(others[1]) > std::max<int64_t>(1, rows_ / 100)) {
    return BadJob("besides %s the labels are %s; list the %s ones with `label.%s`", Quote(given[0]),
                  QuoteSome(others), wanted, wanted);
  }
  (wants_negative ? label.mutable_negative() : label.mutable_positive())->Add(Spelled(others[0]));
  return absl::OkStatus();
}

absl::Status LabelSample::Resolve(pb::Job& job) const {
  pb::Label& label = *job.mutable_label();
  if (job.model().loss() == pb::Model::SOFTMAX) return ListClasses(label);
  double bias = 0;
  if (is_class_) {
    if (label.positive().empty() && label.negative().empty()) TESSERA_RETURN_IF_ERROR(ResolveClasses(label));
    if (label.positive().empty() || label.negative().empty()) {
      TESSERA_RETURN_IF_ERROR(ResolveOtherClass(label));
    }
    const auto positives = static_cast<double>(CountOf(label.positive()));
    const auto negatives = static_cast<double>(CountOf(label.negative()));
    if (positives > 0 && negatives > 0) bias = std::log(positives / negatives);
  } else if (label.rates()) {
    const double mean =
        std::accumulate(numbers_.begin(), numbers_.end(), 0.0) / static_cast<double>(numbers_.size());
    if (mean > 0 && mean < 1) bias = std::log(mean / (1 - mean));
  } else {
    std::vector<double> sorted = numbers_;
    std::sort(sorted.begin(), sorted.end());
    const Moments moments = MomentsOf(sorted, false);
    if (!label.has_mean()) label.set_mean(moments.mean);
    if (!label.has_stddev()) label.set_stddev(moments.stddev);
  }
  if (!job.model().has_initial_bias()) job.mutable_model()->set_initial_bias(static_cast<float>(bias));
  return absl::OkStatus();
}

absl::Status CheckSeveralClasses(Sampler& sampler, const IpRangeTables& ranges, const pb::Job& job) {
  if (job.model().loss() == pb::Model::SQUARED || job.label().rates()) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const FeatureSchema schema, FeatureSchemaOf(job, ranges));
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<RowEncoder> encoder,
                           CreateFeatureEncoder(schema, sampler.source().files(), {}));
  std::vector<uint64_t> scratch(encoder->format().MaxBytes() / sizeof(uint64_t));
  auto& row = *reinterpret_cast<EncodedRow*>(scratch.data());
  std::optional<float> only;
  std::string spelling;
  // A rare class may be missing from the sample, and the files are then read up to its first row.
  Sampler all = sampler.OfEveryRow();
  for (Sampler* rows : {&sampler, &all}) {
    bool is_settled = false;
    int64_t bad_rows = 0;
    const auto look = [&](const Sampler::Row& sampled) {
      if (encoder->Encode(sampled.layout, sampled.all_cells, sampled.source, row)) {
        is_settled = ++bad_rows > job.input().max_bad_rows();  // Training will name that row.
      } else if (row.weight > 0 && !only) {
        only = row.label;
        spelling = sampled.texts[0];
      } else {
        is_settled = row.weight > 0 && row.label != only;
      }
      if (is_settled) rows->Stop();
    };
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome, rows->Pass({&job.label().column(), 1}, look));
    if (is_settled || outcome.bad_rows.count > job.input().max_bad_rows()) return absl::OkStatus();
  }
  if (!only && job.label().weight_column().empty()) return absl::OkStatus();
  if (!only)
    return BadData("no good row has a weight above 0 in column %s", Quote(job.label().weight_column()));
  return BadData(
      "every good row%s is of the class %s in column %s, and nothing can be learned from one class; check "
      "`label.column` and `input.train_files`",
      job.label().weight_column().empty() ? "" : " with a weight above 0", Quote(spelling),
      Quote(job.label().column()));
}

}  // namespace tessera::engine
