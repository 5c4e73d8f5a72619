#include "engine/config/resolve.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/config/columns.h"
#include "engine/config/engine_settings.h"
#include "engine/config/idle_settings.h"
#include "engine/config/input_files.h"
#include "engine/config/remarks.h"
#include "engine/config/same_job.h"
#include "engine/config/shared_tables.h"
#include "engine/config/validate.h"
#include "engine/data/sparse_text.h"
#include "engine/io/pipe.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

absl::Status InspectJobFiles(const Rank& rank, const BaseJob* warm_start, Pipes& pipes,
                             ResolvedJob& resolved) {
  pb::Job& job = resolved.job;
  const std::vector<std::string> patterns = ToVector(job.input().train_files());
  if (patterns.empty()) return BadJob("there is nothing to train on; give `input.train_files`");
  TextOptions options = TextOptionsOf(job);
  options.finds_fields = warm_start == nullptr;
  for (const pb::Column& column :
       (warm_start != nullptr ? warm_start->job : pb::Job::default_instance()).columns()) {
    options.expected_names.push_back(column.name());
  }
  if (warm_start != nullptr) {
    options.sparse_names = UsedColumns(warm_start->job);
    options.takes_binary = warm_start->job.features().fold_spellings();
  }
  options.evaluated = ToVector(job.input().eval_files());
  TESSERA_ASSIGN_OR_RETURN(resolved.train_files,
                           InspectInput(rank, job, patterns, options, Passes::kSeveral, pipes));
  if (resolved.train_files.files.empty() && !resolved.train_files.evaluated.empty()) {
    return BadJob(
        "no training file remains once the evaluation files are left out (%s); give other "
        "`input.eval_files`, or none, and `training.holdout` to score a share of the rows",
        SomePaths(resolved.train_files.evaluated));
  }
  if (resolved.train_files.files.empty()) return BadData("%s is empty", NameOfPipe(patterns[0]));
  if (resolved.train_files.looks_like_criteo && !job.input().has_format() &&
      job.input().column_names().empty()) {
    job.mutable_input()->set_format(pb::Input::CRITEO);
    return InspectJobFiles(rank, warm_start, pipes, resolved);
  }
  if (resolved.train_files.layouts[0].has_label_weights && !job.label().has_weight_column()) {
    job.mutable_label()->set_weight_column(kLabelWeightColumn);
    return InspectJobFiles(rank, warm_start, pipes, resolved);
  }
  options.finds_fields = false;
  if (warm_start == nullptr) options.sparse_names = resolved.train_files.layouts[0].columns;
  for (const std::string& name : {job.label().column(), job.label().weight_column()})
    std::erase(options.sparse_names, name);
  options.evaluated.clear();
  if (const Layout& first = resolved.train_files.layouts[0]; first.syntax == Syntax::kLibffm) {
    options.expected_names = first.columns;
  }
  TESSERA_ASSIGN_OR_RETURN(resolved.eval_files, InspectInput(rank, job, ToVector(job.input().eval_files()),
                                                             options, Passes::kSeveral, pipes));
  if (!job.input().eval_files().empty() && resolved.eval_files.files.empty()) {
    return BadData("%s is empty", NameOfPipe(job.input().eval_files(0)));
  }
  // Parquet and JSON Lines need no flag, and the saved model should read other files as well.
  if (job.input().format() >= pb::Input::PARQUET) job.mutable_input()->clear_format();
  return absl::OkStatus();
}

// Of Parquet files, leaves only the columns that the job reads.
absl::Status SelectNeededColumns(FileSystem& file_system, ResolvedJob& resolved) {
  const pb::Label& label = resolved.job.label();
  for (TextFiles* files : {&resolved.train_files, &resolved.eval_files}) {
    std::vector<std::string> others = {label.column(), label.weight_column()};
    if (files == &resolved.train_files) others.push_back(resolved.job.training().holdout_by());
    TESSERA_RETURN_IF_ERROR(SelectJobColumns(file_system, resolved.job, others, *files));
  }
  return absl::OkStatus();
}

// Returns the most memory that it took.
absl::StatusOr<uint64_t> ReadRangesOnFirstRank(const Rank& rank, ResolvedJob& resolved) {
  uint64_t bytes = 0;
  if (!resolved.ip_ranges.empty()) return bytes;  // They are inherited.
  for (const std::string& path : resolved.job.features().ip_ranges()) {
    TESSERA_ASSIGN_OR_RETURN(
        const IpRanges::Compiled compiled,
        rank.is_first() ? IpRanges::Compile(rank.file_system, path) : IpRanges::Compiled());
    TESSERA_ASSIGN_OR_RETURN(std::string stored, rank.peers.Broadcast(compiled.stored));
    resolved.ip_ranges.push_back(IpRanges::FromStored(std::move(stored)));
    bytes = std::max(bytes, compiled.peak_bytes);
  }
  return bytes;
}

absl::Status InferOnFirstRank(const Rank& rank, ResolvedJob& resolved) {
  TESSERA_ASSIGN_OR_RETURN(const uint64_t range_bytes, ReadRangesOnFirstRank(rank, resolved));
  if (rank.is_first()) {
    TESSERA_ASSIGN_OR_RETURN(resolved.sample,
                             InferFromSample(rank.file_system, resolved.train_files, resolved.eval_files,
                                             resolved.ip_ranges, resolved.job));
    resolved.sample.bytes = std::max(resolved.sample.bytes, range_bytes);
    TESSERA_RETURN_IF_ERROR(ChooseDecaySteps(resolved.sample.size, *resolved.job.mutable_training()));
    ChooseRates(resolved.sample.size, resolved.job);
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<double> rows,
                           rank.peers.AllGatherValues(resolved.sample.profile.rows));
  resolved.sample.profile.rows = rows[0];
  return TakeFirstRanksJob(rank, resolved.job);
}

}  // namespace

void PinEveryDefault(pb::Job& job) {
  pb::Model& model = *job.mutable_model();
  const std::vector<int> hidden = HiddenLayers(model);
  pb::Training& training = *job.mutable_training();
  for (google::protobuf::Message* message : std::initializer_list<google::protobuf::Message*>{
           &job, job.mutable_input(), job.mutable_label(), job.mutable_features(), &model, &training,
           training.mutable_optimizer()}) {
    PinDefaults(*message);
  }
  model.mutable_hidden()->Assign(hidden.begin(), hidden.end());
  model.clear_num_layers();
  model.clear_first_layer_size();
  model.clear_scale_factor();
  for (const Part part : kParts) {
    if (!training.optimizer().has_learning_rate()) {
      OwnOptimizer(training, part).set_learning_rate(OptimizerOf(training, part).learning_rate());
    }
  }
  DropIdleSettings(job);
}

absl::StatusOr<ResolvedJob> InspectJob(const Rank& rank, pb::Job job, const BaseJob* warm_start,
                                       const TextFiles* examples) {
  TESSERA_RETURN_IF_ERROR(ValidateJob(job));
  TESSERA_RETURN_IF_ERROR(CheckSameJob(rank, job));
  ResolvedJob resolved{std::move(job)};
  if (warm_start != nullptr) {
    if (resolved.job.features().ip_ranges().empty()) resolved.ip_ranges = warm_start->ip_ranges;
    InheritSettings(warm_start->job, resolved.job);
  }
  if (examples != nullptr) {
    resolved.train_files = *examples;
    return resolved;
  }
  Pipes pipes;
  TESSERA_RETURN_IF_ERROR(InspectJobFiles(rank, warm_start, pipes, resolved));
  TESSERA_RETURN_IF_ERROR(CheckSameFiles(rank, resolved.train_files));
  TESSERA_RETURN_IF_ERROR(CheckSameFiles(rank, resolved.eval_files));
  return resolved;
}

absl::Status InferJob(const Rank& rank, const BaseJob* warm_start, ResolvedJob& resolved) {
  Reporter& reporter = rank.reporter;
  const Layout& layout = resolved.train_files.layouts[0];
  const std::string& path = resolved.train_files.files[0].path;
  if (warm_start == nullptr) {
    TESSERA_RETURN_IF_ERROR(ExpandColumns(layout, path, resolved.job));
  } else {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> unused,
                             InheritColumns(*warm_start, layout, path, resolved.job));
    if (!unused.empty())
      reporter.Warn({"unused_column", absl::StrFormat("%s lacks these columns, so they are not used: %s",
                                                      warm_start->source, QuoteSome(unused))});
  }
  WarnOfSome(SpreadSharedSettings(resolved.job), reporter);
  TESSERA_RETURN_IF_ERROR(ValidateJob(resolved.job));  // Entries that are fine alone may clash when merged.
  RemarkOnFiles(resolved, reporter);
  TESSERA_RETURN_IF_ERROR(SelectNeededColumns(rank.file_system, resolved));
  auto inherited = (warm_start != nullptr ? resolved.job : pb::Job::default_instance()).columns();
  TESSERA_RETURN_IF_ERROR(InferOnFirstRank(rank, resolved));
  // What the base's own sample left unset, such as a constant's bins, is part of what its weights mean.
  if (warm_start != nullptr) resolved.job.mutable_columns()->Swap(&inherited);
  TESSERA_RETURN_IF_ERROR(SelectNeededColumns(rank.file_system, resolved));  // It may have ignored more.

  const std::vector<Remark> idle = DropIdleSettings(resolved.job);
  PinEveryDefault(resolved.job);
  resolved.ip_ranges.resize(resolved.job.features().ip_ranges_size());
  if (warm_start != nullptr)
    TESSERA_RETURN_IF_ERROR(CheckSameModel(*warm_start, resolved.job, resolved.ip_ranges));
  WarnOfSome(resolved.sample.warnings, reporter);
  WarnOfSome(idle, reporter);
  RemarkOnJob(resolved, reporter);
  return absl::OkStatus();
}

absl::Status MeasureJob(const Rank& rank, ResolvedJob& resolved) {
  TESSERA_RETURN_IF_ERROR(ValidateJob(resolved.job));
  RemarkOnFiles(resolved, rank.reporter);
  TESSERA_RETURN_IF_ERROR(SelectNeededColumns(rank.file_system, resolved));
  pb::Job complete = resolved.job;
  TESSERA_RETURN_IF_ERROR(InferOnFirstRank(rank, resolved));
  resolved.job = std::move(complete);
  WarnOfSome(resolved.sample.warnings, rank.reporter);
  RemarkOnJob(resolved, rank.reporter);
  return absl::OkStatus();
}

absl::StatusOr<ResolvedJob> ResolveJob(const Rank& rank, pb::Job job, const BaseJob* warm_start,
                                       const TextFiles* examples) {
  if (warm_start != nullptr) TESSERA_RETURN_IF_ERROR(CheckSettingsApply(*warm_start, job));
  TESSERA_ASSIGN_OR_RETURN(ResolvedJob resolved, InspectJob(rank, std::move(job), warm_start, examples));
  TESSERA_RETURN_IF_ERROR(InferJob(rank, warm_start, resolved));
  return resolved;
}

}  // namespace tessera::engine
