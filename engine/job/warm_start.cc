#include "engine/job/warm_start.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/data/text_encoding.h"
#include "engine/features/cell.h"
#include "engine/job/input_files.h"
#include "engine/job/job_fields.h"
#include "engine/job/settings.h"

namespace tessera::engine {
namespace {

// `top` keeps the fields that it has, lists included, and gets the others from `base`.
template <typename Message>
void Underlay(Message base, Message& top) {
  std::vector<const google::protobuf::FieldDescriptor*> given;
  Message::GetReflection()->ListFields(top, &given);
  for (const auto* field : given) Message::GetReflection()->ClearField(&base, field);
  top.MergeFrom(base);
}

// What gives weights their meaning.
pb::Job ShapeOf(const pb::Job& job) {
  pb::Job shape;
  *shape.mutable_features() = job.features();
  shape.mutable_features()->clear_ip_ranges();
  *shape.mutable_crosses() = job.crosses();
  for (const std::string& name : job.label().classes())
    shape.mutable_label()->add_classes(NormalizeLabel(name));
  *shape.mutable_model() = job.model();
  shape.mutable_model()->clear_row_precision();  // Loading converts the rows.
  for (const pb::Column& column : job.columns()) {
    if (column.type() == pb::Column::IGNORE) continue;
    // Older models have no boolean_spelling, and an inferred one leaves their keys as they are.
    (*shape.add_columns() = column).clear_boolean_spelling();
  }
  return shape;
}

}  // namespace

void InheritSettings(const BaseJob& base, pb::Job& job) {
  const pb::Input& saved = base.job.input();
  pb::Input& input = *job.mutable_input();
  if (!input.has_format() && input.column_names().empty()) {
    if (saved.format() == pb::Input::CRITEO) input.set_format(saved.format());
    *input.mutable_column_names() = saved.column_names();
  }
  if (saved.has_multi_separator() && !input.has_multi_separator())
    input.set_multi_separator(saved.multi_separator());
  Underlay(base.job.label(), *job.mutable_label());
  Underlay(base.job.features(), *job.mutable_features());

  pb::Model model = base.job.model();
  if (job.model().has_num_layers() || job.model().has_first_layer_size() || job.model().has_scale_factor())
    model.clear_hidden();
  Underlay(model, *job.mutable_model());

  auto crosses = base.job.crosses();
  for (pb::Cross given : job.crosses()) {
    const auto same = std::find_if(crosses.begin(), crosses.end(), [&](const pb::Cross& each) {
      return CrossName(each) == CrossName(given);
    });
    if (same != crosses.end()) Underlay(*same, given);
    (same != crosses.end() ? *same : *crosses.Add()) = given;
  }
  job.mutable_crosses()->Swap(&crosses);

  // A saved job has a rate for each part, which would override one that this job gives for all.
  pb::Training& training = *job.mutable_training();
  pb::Training optimizers = base.job.training();
  if (training.optimizer().has_type() && training.optimizer().type() != optimizers.optimizer().type()) return;
  const bool sets_shared = training.optimizer().has_learning_rate();
  Underlay(optimizers.optimizer(), *training.mutable_optimizer());
  for (const Part part : kParts) {
    if (sets_shared) OwnOptimizer(optimizers, part).clear_learning_rate();
    if (HasPart(job.model(), part)) Underlay(OwnOptimizer(optimizers, part), OwnOptimizer(training, part));
  }
}

absl::StatusOr<std::vector<std::string>> InheritColumns(const BaseJob& base, pb::Job& job) {
  std::map<std::string, pb::Column> found;
  for (const pb::Column& column : job.columns()) found[column.name()] = column;
  job.clear_columns();
  std::set<std::string> names;
  for (const pb::Column& saved : base.job.columns()) names.insert(saved.name());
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
    Underlay(saved, column.mapped());
    *job.add_columns() = column.mapped();
  }
  std::vector<std::string> unused;
  for (const auto& [name, column] : found) {
    if (column.type() != pb::Column::IGNORE) unused.push_back(name);
    ColumnEntry(job, name).set_type(pb::Column::IGNORE);
  }
  return unused;
}

absl::Status CheckSameModel(const BaseJob& base, const pb::Job& job, const IpRangeTables& ranges) {
  std::vector<std::string> differing = DifferingFields(ShapeOf(base.job), ShapeOf(job));
  if (!AreSame(base.ip_ranges, ranges)) differing.emplace_back("features.ip_ranges");
  if (differing.empty()) return absl::OkStatus();
  return BadJob(
      "--warm-start: this job differs from %s in %s, so those weights would not fit. Leave these settings "
      "out",
      base.source, QuoteSome(differing));
}

}  // namespace tessera::engine
