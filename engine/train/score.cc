#include "engine/train/score.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/checkpoint/load_model.h"
#include "engine/checkpoint/model_reader.h"
#include "engine/config/engine_settings.h"
#include "engine/config/input_files.h"
#include "engine/config/same_job.h"
#include "engine/config/validate.h"
#include "engine/io/pipe.h"
#include "engine/runtime/session.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// The saved job with this run's settings in place of the training run's.
absl::StatusOr<pb::Job> JobForScoring(pb::Job job, const pb::Job& settings) {
  for (const std::string& path : DifferingFields(settings, {})) {
    if (!FindJobField(path)->Has(pb::FOR_SCORING))
      return BadJob("%s belongs to the saved model or to its training, and cannot be set here", path);
  }
  job.clear_machine();
  if (job.precision() == pb::Job::BF16) job.clear_precision();  // Not every GPU has it.
  job.mutable_training()->clear_eval_steps();
  pb::Input& input = *job.mutable_input();
  input.clear_max_bad_rows();
  // UTF-8 would pass for another encoding, and be other categories without a word.
  if (!TakesBytes(input)) input.clear_encoding();
  input.clear_backslash_quotes();
  for (pb::Column& column : *job.mutable_columns()) {
    if (settings.features().has_time_format()) column.clear_time_format();
  }
  job.clear_job_dir();  // The copy of a pipe must not go to the training run's directory.
  if (settings.input().has_format() || !settings.input().column_names().empty()) input.clear_format();
  if (settings.input().format() >= pb::Input::CRITEO || !settings.input().column_names().empty()) {
    input.clear_column_names();
  }
  job.MergeFrom(settings);
  TESSERA_RETURN_IF_ERROR(ValidateJob(job));
  return job;
}

// The first file's columns that the names and globs stand for, each once.
absl::StatusOr<std::vector<std::string>> ExpandKept(const std::vector<std::string>& patterns,
                                                    const TextFiles& files) {
  const std::vector<std::string>& columns = files.layouts[0].columns;
  std::vector<std::string> kept;
  for (const std::string& pattern : patterns) {
    const bool is_name = std::find(columns.begin(), columns.end(), pattern) != columns.end();
    bool matched = false;
    for (const std::string& column : columns) {
      if (is_name ? column != pattern : !MatchesGlob(pattern, column)) continue;
      matched = true;
      if (std::find(kept.begin(), kept.end(), column) == kept.end()) kept.push_back(column);
    }
    const auto is_alike = [&](const std::string& column) { return FoldName(column) == FoldName(pattern); };
    if (!matched && std::any_of(columns.begin(), columns.end(), is_alike)) {
      if (std::ranges::count(kept, pattern) == 0) kept.push_back(pattern);
    } else if (!matched) {
      return BadJob("%s has no column %s (`PredictionOutput::kept_columns`)%s", files.files[0].path,
                    Quote(pattern), SuggestNearest(pattern, columns));
    }
  }
  return kept;
}

// A saved model, loaded and bound to the files.
struct Scorer {
  absl::Status Load(const Rank& rank, const ScoringJob& request, const SavedModel& saved,
                    EncoderOptions::Labels labels, const std::vector<std::string>& kept_patterns,
                    const PredictionTarget* target) {
    FileSystem& file_system = rank.file_system;
    const pb::Manifest& manifest = saved.manifest;
    TESSERA_RETURN_IF_ERROR(
        CheckSameText(rank, "`PredictionOutput::kept_columns`", absl::StrJoin(kept_patterns, ",")));
    TESSERA_RETURN_IF_ERROR(CheckSameJob(rank, request.settings));
    TESSERA_ASSIGN_OR_RETURN(job, JobForScoring(manifest.job(), request.settings));

    TextOptions text = TextOptionsOf(job);
    if (labels == EncoderOptions::Labels::kNone) {
      text.keeps_repeats = true;  // Each row that was given gets its line.
      text.optional_names = {job.label().column()};
      if (!job.label().weight_column().empty()) text.optional_names.push_back(job.label().weight_column());
    }
    Pipes pipes;
    TESSERA_ASSIGN_OR_RETURN(files, InspectInput(rank, job, request.files, text, Passes::kOne, pipes));
    if (files.files.empty()) {
      return BadData("%s is empty", NameOfPipe(request.files[0]));
    }
    TESSERA_RETURN_IF_ERROR(CheckSameFiles(rank, files));
    for (const std::string& remark : DescribeTitles(files)) rank.reporter.Note({"titles", remark});
    for (const std::string& remark : DescribeAbsentColumns(files))
      rank.reporter.Warn({"absent_column", remark});
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> kept_columns, ExpandKept(kept_patterns, files));
    const std::vector<std::string> label_columns = {job.label().column(), job.label().weight_column()};
    TESSERA_RETURN_IF_ERROR(SelectJobColumns(
        file_system, job, labels == EncoderOptions::Labels::kNone ? kept_columns : label_columns, files));
    KeptColumns kept;
    if (target != nullptr) {
      TESSERA_ASSIGN_OR_RETURN(kept, KeptColumns::Bind(file_system, *target, kept_columns, files));
    }

    const absl::StatusOr<IpRangeTables> ranges = LoadIpRanges(file_system, saved);
    TESSERA_RETURN_IF_ERROR(read_failure = rank.peers.FirstFailure(ranges.status()));
    TESSERA_ASSIGN_OR_RETURN(session, Session::Create(rank, job, *ranges, MachineUse::kRun));
    TESSERA_ASSIGN_OR_RETURN(
        input, session->AddInput(files, {labels, kept.read}, {}, EvalBatchSize(job.training())));
    TESSERA_ASSIGN_OR_RETURN(ModelLoader loader, ModelLoader::Open(rank, saved, session->spec()));
    TESSERA_RETURN_IF_ERROR(read_failure = loader.CountRows());
    const auto saved_rows = [&](size_t table, KeyShare share) { return loader.RowsIn(table, share); };
    Session::Purpose purpose{Use::kScoring, labels != EncoderOptions::Labels::kNone, saved_rows};
    if (target != nullptr) {
      TESSERA_ASSIGN_OR_RETURN(writer, PredictionWriter::Create(*target, kept, session->spec().features));
      purpose.output_bytes = writer->Footprint(text.max_row_bytes);
    }
    TESSERA_RETURN_IF_ERROR(session->Plan(std::move(purpose)).status());
    TESSERA_RETURN_IF_ERROR(session->Start());
    return read_failure = rank.peers.FirstFailure(session->Load(loader));
  }

  pb::Job job;
  TextFiles files;
  std::unique_ptr<Session> session;
  Session::Input* input = nullptr;
  std::unique_ptr<PredictionWriter> writer;
  absl::Status read_failure;  // Of the model's files. It is the same on all ranks, so they can begin again.
};

absl::StatusOr<std::unique_ptr<Scorer>> LoadScorer(const Rank& rank, const ScoringJob& request,
                                                   EncoderOptions::Labels labels,
                                                   const std::vector<std::string>& kept_patterns,
                                                   const PredictionTarget* target) {
  if (request.files.empty()) return BadJob("there is nothing to score; give `Scoring::files`");
  const bool can_read_again = std::ranges::none_of(request.files, [&](const std::string& name) {
    return !IsUrl(name) && IsPipe(rank.file_system, name).value_or(true);
  });
  for (int tried = 1;; ++tried) {
    TESSERA_ASSIGN_OR_RETURN(const SavedModel saved, OpenOnAllRanks(rank, request.model));
    auto scorer = std::make_unique<Scorer>();
    absl::Status status = scorer->Load(rank, request, saved, labels, kept_patterns, target);
    if (status.ok()) {
      WarnIfUnfinished(saved, rank.reporter);
      return scorer;
    }
    if (scorer->read_failure.ok() || tried == kMostModelsTried) return status;
    const bool tries_again =
        rank.is_first() && can_read_again && WasReplaced(rank.file_system, request.model, saved, status);
    TESSERA_ASSIGN_OR_RETURN(const std::vector<int> orders, rank.peers.AllGatherValues(tries_again ? 1 : 0));
    if (orders[0] == 0) return status;
  }
}

absl::Status WritePredictions(const Rank& rank, const Scorer& scorer) {
  PredictionWriter& writer = *scorer.writer;
  const auto collect = [&](const Batch& batch) {
    return rank.peers.Funnel(writer.Encode(batch), [&](std::string_view rows) { return writer.Write(rows); });
  };
  const auto score = [&](BatchSource& batches) { return scorer.session->Score(batches, INT64_MAX, collect); };
  TESSERA_RETURN_IF_ERROR(scorer.session->Read(*scorer.input, true, score).status());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<int64_t> changes,
                           rank.peers.AllGatherValues(writer.changed_cells()));
  if (const int64_t count = std::reduce(changes.begin(), changes.end()); count > 0) {
    rank.reporter.Warn(
        {"guarded_cells",
         absl::StrFormat(
             "%s cell%s got a leading apostrophe, so that no spreadsheet runs a formula. "
             "`PredictionOutput::keeps_exact` leaves them as they are, as do Parquet and JSON Lines",
             FormatCount(count), count == 1 ? "" : "s")});
  }
  return rank.is_first() ? writer.Finish() : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Metrics> Evaluate(const Rank& rank, const ScoringJob& job) {
  TESSERA_ASSIGN_OR_RETURN(
      const auto scorer,
      rank.peers.Agree(LoadScorer(rank, job, EncoderOptions::Labels::kEvaluation, {}, nullptr)));
  return rank.peers.Agree(scorer->session->Evaluate(*scorer->input));
}

absl::Status Predict(const Rank& rank, const ScoringJob& job, const std::vector<std::string>& kept_columns,
                     const PredictionTarget& target) {
  TESSERA_ASSIGN_OR_RETURN(
      const auto scorer,
      rank.peers.Agree(LoadScorer(rank, job, EncoderOptions::Labels::kNone, kept_columns, &target)));
  return rank.peers.Agree(WritePredictions(rank, *scorer));
}

}  // namespace tessera::engine
