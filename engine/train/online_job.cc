#include "engine/train/online_job.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/checkpoint/job_changes.h"
#include "engine/checkpoint/load_model.h"
#include "engine/config/columns.h"
#include "engine/config/engine_settings.h"
#include "engine/config/remarks.h"
#include "engine/config/same_job.h"
#include "engine/config/validate.h"
#include "engine/features/example_encoder.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

constexpr const char* kSampleName = "the sample";

// Adds up to `most_rows` examples from all over the sample, less those too long for a row.
void Pack(const ExampleRows& sample, size_t most_rows, size_t max_row_bytes, TextFiles& files) {
  const size_t wanted = std::min(most_rows, sample.size());
  std::string& packed = *files.examples;
  std::vector<Cell> cells(sample.columns().size());
  std::vector<Digits> digits(cells.size());
  for (size_t i = 0; i < wanted; ++i) {
    const size_t start = packed.size();
    for (const Cell cell : sample.Row(i * sample.size() / wanted, cells, digits)) cell.AppendPacked(packed);
    if (packed.size() - start >= max_row_bytes) packed.resize(start);
    files.example_count += packed.size() > start ? 1 : 0;
  }
}

// A saved job has settled everything, so one row with its columns will do.
TextFiles StandInSample(const pb::Job& saved, const pb::Label& given) {
  const pb::Label& named = given.has_column() ? given : saved.label();
  const pb::Label& spelled = given.positive().empty() ? saved.label() : given;
  std::vector<std::string> columns = {named.column()};
  std::vector<Value> values = {spelled.positive().empty() ? Value(0) : spelled.positive(0)};
  if (!saved.label().classes().empty()) values = {saved.label().classes(0)};
  if (const std::string& weight = (given.has_weight_column() ? given : saved.label()).weight_column();
      !weight.empty()) {
    columns.push_back(weight);
    values.emplace_back(1);
  }
  for (const pb::Column& column : saved.columns()) columns.push_back(column.name());
  values.resize(columns.size());
  TextFiles files = TextFiles::OfExamples("the saved model", columns);
  Pack(Examples{columns, values}, 1, SIZE_MAX, files);
  return files;
}

void DropSettingsForFiles(pb::Job& job, Reporter& reporter) {
  const pb::Job given = job;
  ClearFields(job, pb::FOR_FILES);
  for (const std::string& field : DifferingFields(given, job)) {
    reporter.Warn({"idle_setting", field + " has no effect: the caller feeds this job"});
  }
}

// The sample says nothing of how long the stream is.
absl::Status CheckCapacitiesAreGiven(const pb::Job& job) {
  const auto lacks_one = [](const auto& own) { return own.encoding() == pb::EXACT && !own.has_capacity(); };
  constexpr const char* kRemedy = "is EXACT, and a stream has no end to size it by; set its capacity";
  for (const pb::Column& column : job.columns()) {
    if (lacks_one(column)) return BadJob("column %s %s", Quote(column.name()), kRemedy);
  }
  for (const pb::Cross& cross : job.crosses()) {
    if (lacks_one(cross)) return BadJob("cross %s %s", Quote(CrossName(cross)), kRemedy);
  }
  return absl::OkStatus();
}

// Settles the columns, since the format may type them.
absl::StatusOr<TextFiles> StartFromSample(const Rank& rank, const ExampleRows& sample, pb::Job& job) {
  TextFiles files = TextFiles::OfExamples(kSampleName, {});
  std::string names;
  if (rank.is_first()) {
    TESSERA_RETURN_IF_ERROR(sample.CheckShape());
    if (sample.size() == 0)
      return BadJob("a new job needs a sample of its examples, to infer its features from");
    const Layout layout = sample.AsFiles(kSampleName).layouts[0];
    TESSERA_RETURN_IF_ERROR(ExpandColumns(layout, kSampleName, job));
    TESSERA_RETURN_IF_ERROR(CheckCapacitiesAreGiven(job));
    Pack(sample, job.input().sample_rows(), BlockSizesOf(job.input()).max_row_bytes, files);
    job.mutable_input()->set_sample_rows(std::max(static_cast<int>(files.example_count), 1));
    for (size_t i = 0; i < layout.columns.size(); ++i) {
      Cell(layout.columns[i]).AppendPacked(names);
      Cell::OfInteger(static_cast<int>(layout.KindOf(i))).AppendPacked(names);
    }
  }
  TESSERA_RETURN_IF_ERROR(TakeFirstRanksJob(rank, job));
  TESSERA_ASSIGN_OR_RETURN(names, rank.peers.Broadcast(names));
  for (std::string_view rest = names; !rest.empty();) {
    files.layouts[0].columns.emplace_back(Cell::Unpack(rest).text());
    files.layouts[0].kinds.push_back(static_cast<ColumnKind>(Cell::Unpack(rest).integer()));
  }
  return files;
}

// What the job says of files still holds for those that its model is run on later.
void CopyFileSettings(const pb::Input& from, pb::Input& to) {
  const pb::Input resolved = std::exchange(to, from);
  to.set_multi_separator(resolved.multi_separator());
  to.set_max_ids_per_row(resolved.max_ids_per_row());
  if (resolved.has_planned_ids_per_row()) to.set_planned_ids_per_row(resolved.planned_ids_per_row());
  PinDefaults(to);
  // Without bags they are idle, of which a warm start from this model would warn.
  if (!resolved.has_multi_separator()) to.clear_multi_separator();
  if (!resolved.has_max_ids_per_row()) to.clear_max_ids_per_row();
}

// The job as it reads a sample: in order, and with no format to type its columns.
pb::Job ReadingSample(pb::Job job) {
  job.mutable_input()->clear_format();
  job.mutable_input()->clear_column_names();
  job.mutable_input()->set_shuffle(false);
  return job;
}

absl::StatusOr<ResolvedJob> Resume(const Rank& rank, const SavedModel& saved, const pb::Job& given) {
  const pb::Job& complete = saved.manifest.job();
  if (!complete.input().train_files().empty()) {
    return BadJob(
        "%s holds a job that trains on files. To go on from its model, give it as warm_start, with another "
        "job_dir",
        given.job_dir());
  }
  TESSERA_RETURN_IF_ERROR(CheckSameData(saved, {}, rank.reporter));
  TESSERA_RETURN_IF_ERROR(CheckUnchanged(saved, ChangedSettings(saved.manifest, given)));
  TESSERA_RETURN_IF_ERROR(CheckParent(rank, saved).status());
  const pb::Job job = ContinuedJob(complete, given);

  const TextFiles sample = StandInSample(complete, {});
  TESSERA_ASSIGN_OR_RETURN(ResolvedJob resolved, InspectJob(rank, ReadingSample(job), nullptr, &sample));
  if (given.features().ip_ranges().empty()) {
    TESSERA_ASSIGN_OR_RETURN(resolved.ip_ranges, LoadIpRanges(rank.file_system, saved));
  }
  WarnOfSome(IdleSettings(complete, given, resolved.train_files.layouts[0]), rank.reporter);
  TESSERA_RETURN_IF_ERROR(MeasureJob(rank, resolved));
  TESSERA_RETURN_IF_ERROR(CheckSameRanges(saved, resolved.ip_ranges));
  resolved.job = job;
  return resolved;
}

}  // namespace

absl::StatusOr<ResolvedJob> ResolveOnlineJob(const Rank& rank, pb::Job job, TrainingDirectory& directory,
                                             const ExampleRows& sample) {
  DropSettingsForFiles(job, rank.reporter);
  TESSERA_RETURN_IF_ERROR(ValidateJob(job));
  TESSERA_ASSIGN_OR_RETURN(const std::optional<BaseJob> base, directory.FindWarmStart());
  if (directory.resumed()) return Resume(rank, *directory.resumed(), job);
  pb::Input for_files = job.input();
  TextFiles files;
  if (base) {
    for_files = base->job.input();
    for_files.clear_train_files();
    for_files.clear_eval_files();
    for_files.MergeFrom(job.input());
    if (!job.input().column_names().empty()) *for_files.mutable_column_names() = job.input().column_names();
    *job.mutable_input() = for_files;
    if (!job.training().has_seed()) job.mutable_training()->set_seed(base->job.training().seed());
    files = StandInSample(base->job, job.label());
  } else {
    TESSERA_ASSIGN_OR_RETURN(files, StartFromSample(rank, sample, job));
  }
  TESSERA_ASSIGN_OR_RETURN(ResolvedJob resolved,
                           ResolveJob(rank, ReadingSample(job), base ? &*base : nullptr, &files));
  std::string().swap(*files.examples);
  CopyFileSettings(for_files, *resolved.job.mutable_input());
  return resolved;
}

}  // namespace tessera::engine
