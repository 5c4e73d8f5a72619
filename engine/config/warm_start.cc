#include "engine/config/warm_start.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/config/columns.h"
#include "engine/config/idle_settings.h"
#include "engine/features/cell.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// What gives weights and ranges their meaning.
pb::Job ShapeOf(pb::Job job) {
  EraseIgnoredColumns(job);
  ClearFields(job, pb::FREE_ON_WARM_START);
  pb::Label& label = *job.mutable_label();
  for (std::string& name : *label.mutable_classes()) name = NormalizeLabel(name);
  label.set_mean(label.mean());
  label.set_stddev(label.stddev());
  return job;
}

// Of the `given` defaults, those that the base may not have been made with. A resolved job has each that it
// was not given at the schema's value, whatever its columns then took.
pb::FeatureDefaults NewDefaults(const pb::FeatureDefaults& base, pb::FeatureDefaults given) {
  const pb::FeatureDefaults usual;
  const auto is_old = [&](auto get) {
    return (given.*get)() == (base.*get)() && (base.*get)() != (usual.*get)();
  };
  if (is_old(&pb::FeatureDefaults::hash_buckets)) given.clear_hash_buckets();
  if (is_old(&pb::FeatureDefaults::embedding_dim)) given.clear_embedding_dim();
  if (is_old(&pb::FeatureDefaults::numeric_bins)) given.clear_numeric_bins();
  if (given.time_format() == base.time_format()) given.clear_time_format();
  if (is_old(&pb::FeatureDefaults::pooling)) given.clear_pooling();
  if (is_old(&pb::FeatureDefaults::ip_encoding)) given.clear_ip_encoding();
  return given;
}

template <typename Settings>
void InheritTable(const pb::FeatureDefaults& defaults, Settings saved, Settings& own) {
  if (defaults.has_hash_buckets() && saved.has_hash_buckets() && !own.has_hash_buckets()) {
    saved.set_hash_buckets(defaults.hash_buckets());
    saved.clear_vocabulary_size();
    saved.clear_vocabulary();
  }
  if (defaults.has_pooling() && saved.has_pooling()) saved.set_pooling(defaults.pooling());
  Underlay(std::move(saved), own);
}

void InheritColumn(const pb::FeatureDefaults& defaults, pb::Column saved, pb::Column& own) {
  // Zeros and ones get no bins in any job.
  const bool is_flag =
      saved.bins() == 0 && (own.has_mean() || saved.mean() == 0) && (own.has_stddev() || saved.stddev() == 1);
  if (defaults.has_numeric_bins() && saved.has_bins() && !is_flag && own.bin_boundaries().empty())
    saved.set_bins(defaults.numeric_bins());
  if (defaults.has_embedding_dim() && saved.has_embedding_dim())
    saved.set_embedding_dim(defaults.embedding_dim());
  if (defaults.has_ip_encoding() && saved.has_ip_encoding()) saved.set_ip_encoding(defaults.ip_encoding());
  if (defaults.has_extrapolate()) saved.clear_extrapolate();
  if (defaults.has_time_format()) saved.clear_time_format();
  // Either makes a category of it, as in any job.
  if ((own.has_encoding() || own.has_shared_table()) &&
      (saved.type() == pb::Column::NUMERIC || saved.type() == pb::Column::IGNORE)) {
    saved.set_type(pb::Column::CATEGORICAL);
  }
  InheritTable(defaults, std::move(saved), own);
}

void InheritOptimizers(const pb::Job& base, pb::Job& job) {
  pb::Training& training = *job.mutable_training();
  const pb::Optimizer shared = training.optimizer();
  if (shared.has_type() && shared.type() != base.training().optimizer().type()) return;
  std::vector<const google::protobuf::FieldDescriptor*> given;
  pb::Optimizer::GetReflection()->ListFields(shared, &given);
  Underlay(base.training().optimizer(), *training.mutable_optimizer());
  pb::Training saved = base.training();
  for (const Part part : kParts) {
    if (!HasPart(job.model(), part)) continue;
    // One type's rate does not suit another.
    if ((shared.has_type() || OwnOptimizer(training, part).has_type()) &&
        OptimizerOf(training, part).type() != OptimizerOf(saved, part).type()) {
      continue;
    }
    for (const auto* field : given)
      pb::Optimizer::GetReflection()->ClearField(&OwnOptimizer(saved, part), field);
    Underlay(OwnOptimizer(saved, part), OwnOptimizer(training, part));
  }
}

}  // namespace

void InheritSettings(const pb::Job& base, pb::Job& job) {
  const pb::Input& saved = base.input();
  pb::Input& input = *job.mutable_input();
  if (!input.has_format() && input.column_names().empty()) {
    if (saved.format() == pb::Input::CRITEO) input.set_format(saved.format());
    *input.mutable_column_names() = saved.column_names();
  }
  if (saved.has_multi_separator() && !input.has_multi_separator())
    input.set_multi_separator(saved.multi_separator());
  if (saved.has_separator() && !input.has_separator()) input.set_separator(saved.separator());
  if (TakesBytes(saved) && !input.has_encoding()) input.set_encoding(saved.encoding());
  Underlay(base.label(), *job.mutable_label());
  // --extrapolate cannot know a label that the job leaves to its base, and takes it for a column.
  auto& columns = *job.mutable_columns();
  if (const auto entry = std::ranges::find(columns, job.label().column(), &pb::Column::name);
      entry != columns.end() && entry->has_extrapolate() && !entry->has_type()) {
    job.mutable_label()->set_extrapolate(entry->extrapolate());
    columns.erase(entry);
  }

  pb::Model model = base.model();
  if (job.model().has_num_layers() || job.model().has_first_layer_size() || job.model().has_scale_factor())
    model.clear_hidden();
  Underlay(model, *job.mutable_model());

  const pb::FeatureDefaults defaults = NewDefaults(base.features(), job.features());
  auto crosses = base.crosses();
  for (pb::Cross& cross : crosses) {
    const auto given = std::ranges::find(job.crosses(), CrossName(cross), CrossName);
    pb::Cross own = given != job.crosses().end() ? *given : pb::Cross();
    InheritTable(defaults, cross, own);
    cross = own;
  }
  for (const pb::Cross& given : job.crosses()) {
    if (std::ranges::find(crosses, CrossName(given), CrossName) == crosses.end()) *crosses.Add() = given;
  }
  job.mutable_crosses()->Swap(&crosses);
  InheritOptimizers(base, job);
}

absl::StatusOr<std::vector<std::string>> InheritColumns(const BaseJob& base, const Layout& layout,
                                                        const std::string& path, pb::Job& job) {
  std::set<std::string> entries;
  for (const pb::Column& entry : job.columns()) entries.insert(FoldName(entry.name()));
  // Of the others, what the format says gives way to the base.
  const auto is_mentioned = [&](const std::string& name) {
    const std::string folded = FoldName(name);
    return entries.contains(folded) ||
           std::ranges::any_of(entries, [&](const std::string& entry) { return MatchesGlob(entry, folded); });
  };
  TESSERA_RETURN_IF_ERROR(ExpandColumns(layout, path, job));
  std::map<std::string, pb::Column> found;
  for (const pb::Column& column : job.columns()) found[column.name()] = column;
  job.clear_columns();
  std::set<std::string> names;
  for (const pb::Column& saved : base.job.columns()) names.insert(saved.name());
  const pb::FeatureDefaults defaults = NewDefaults(base.job.features(), job.features());
  for (const pb::Column& saved : base.job.columns()) {
    auto column = found.extract(saved.name());
    for (auto other = found.begin(); column.empty() && other != found.end();) {
      const auto candidate = other++;
      if (!names.contains(candidate->first) && FoldName(candidate->first) == FoldName(saved.name())) {
        column = found.extract(candidate);
        column.mapped().set_name(saved.name());
      }
    }
    if (column.empty() && saved.type() == pb::Column::IGNORE) continue;
    if (column.empty())
      return BadData("the training files lack the column %s, which %s uses", Quote(saved.name()),
                     base.source);
    if (!is_mentioned(saved.name())) column.mapped().Clear();
    InheritColumn(defaults, saved, column.mapped());
    *job.add_columns() = column.mapped();
  }
  Underlay(base.job.features(), *job.mutable_features());

  std::vector<std::string> unused;
  for (const auto& [name, column] : found) {
    if (column.type() != pb::Column::IGNORE && is_mentioned(name)) {
      return BadJob(
          "`warm_start`: %s lacks the column %s, so this job cannot use it. Give it to `columns.type=IGNORE`",
          base.source, Quote(name));
    }
    if (column.type() != pb::Column::IGNORE) unused.push_back(name);
    ColumnEntry(job, name).set_type(pb::Column::IGNORE);
  }
  return unused;
}

absl::Status CheckSettingsApply(const BaseJob& base, pb::Job given) {
  if (given.model().has_type()) return absl::OkStatus();
  given.mutable_model()->set_loss(base.job.model().loss());
  DropIdleSettings(given);
  pb::Training& training = *given.mutable_training();
  if (training.wide_optimizer().ByteSizeLong() == 0) training.clear_wide_optimizer();
  if (training.embedding_optimizer().ByteSizeLong() == 0) training.clear_embedding_optimizer();
  given.mutable_model()->set_type(base.job.model().type());
  const std::vector<Remark> idle = DropIdleSettings(given);
  if (idle.empty()) return absl::OkStatus();
  return BadJob("`warm_start`: this job takes the model of %s, so %s. Leave that setting out", base.source,
                idle[0].text);
}

absl::Status CheckSameModel(const BaseJob& base, const pb::Job& job, const IpRangeTables& ranges) {
  std::vector<std::string> differing = DifferingFields(ShapeOf(base.job), ShapeOf(job));
  if (!AreSame(base.ip_ranges, ranges)) differing.emplace_back("features.ip_ranges");
  if (differing.empty()) return absl::OkStatus();
  return BadJob(
      "`warm_start`: this job differs from %s in %s, so those weights would not fit. Leave these settings "
      "out",
      base.source, QuoteSome(differing));
}

}  // namespace tessera::engine
