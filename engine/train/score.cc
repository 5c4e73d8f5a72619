#include "engine/train/score.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/base/text.h"
#include "engine/checkpoint/saved_model.h"
#include "engine/features/csv_output.h"
#include "engine/job/job_fields.h"
#include "engine/job/settings.h"
#include "engine/job/validate.h"
#include "engine/train/session.h"

namespace tessera {
namespace {

// The saved job with this run's settings in place of the training run's.
absl::StatusOr<pb::Job> JobForScoring(pb::Job job, const pb::Job& settings) {
  constexpr std::array kFree = {"machine.",
                                "precision",
                                "training.eval_",
                                "input.format",
                                "input.column_names",
                                "input.quoting",
                                "input.max_",
                                "input.planned_ids_per_row",
                                "input.block_size",
                                "input.shuffle_window",
                                "input.multi_separator"};
  for (const std::string& path : DifferingFields(settings, {})) {
    if (std::none_of(kFree.begin(), kFree.end(),
                     [&](const char* prefix) { return path.starts_with(prefix); })) {
      return BadJob("%s belongs to the saved model or to its training, and cannot be set here", path);
    }
  }
  job.clear_machine();
  job.mutable_training()->clear_eval_steps();
  pb::Input& input = *job.mutable_input();
  input.clear_max_bad_rows();
  if (settings.input().has_format() || !settings.input().column_names().empty()) input.clear_format();
  if (settings.input().format() == pb::Input::CRITEO || !settings.input().column_names().empty()) {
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
    if (!matched) {
      return BadJob("%s has no column %s (--keep)%s", files.files[0].path, Quote(pattern),
                    SuggestNearest(pattern, columns));
    }
  }
  return kept;
}

// A saved model, loaded and bound to the files.
struct Scorer {
  absl::Status Load(FileSystem& file_system, const ScoringJob& request, EncoderOptions::Labels labels,
                    const std::vector<std::string>& kept_patterns, Reporter& reporter) {
    const std::string& directory = request.model_directory;
    TESSERA_ASSIGN_OR_RETURN(const pb::Manifest manifest, ReadManifest(file_system, directory));
    TESSERA_ASSIGN_OR_RETURN(job, JobForScoring(manifest.job(), request.settings));

    TextOptions text = TextOptionsOf(job);
    if (labels == EncoderOptions::Labels::kNone) {
      text.optional_names = {job.label().column()};
      if (!job.label().weight_column().empty()) text.optional_names.push_back(job.label().weight_column());
    }
    TESSERA_ASSIGN_OR_RETURN(files, InspectFiles(file_system, request.files, text));
    if (files.files.empty()) {
      return BadData("%s is empty", request.files.empty() ? "the list of files" : request.files[0]);
    }
    for (const std::string& remark : DescribeTitles(files)) reporter.Note(remark);
    TESSERA_ASSIGN_OR_RETURN(kept_columns, ExpandKept(kept_patterns, files));

    TESSERA_ASSIGN_OR_RETURN(session, Session::Create(file_system, job, MachineUse::kRun, reporter));
    TESSERA_ASSIGN_OR_RETURN(
        input, session->AddInput(files, {labels, kept_columns}, {}, EvalBatchSize(job.training())));
    TESSERA_ASSIGN_OR_RETURN(const std::vector<uint64_t> row_counts,
                             SavedRowCounts(directory, manifest, session->spec()));
    session->Plan(Use::kScoring, row_counts, labels != EncoderOptions::Labels::kNone, 0);
    TESSERA_RETURN_IF_ERROR(session->Start());
    return LoadModel(file_system, directory, manifest, session->backend(), session->model(),
                     session->transfer());
  }

  pb::Job job;
  TextFiles files;
  std::vector<std::string> kept_columns;
  std::unique_ptr<Session> session;
  Session::Input* input = nullptr;
};

std::string HeaderLine(const std::vector<std::string>& kept_columns) {
  std::string line;
  for (const std::string& name : kept_columns) {
    std::string cell(CsvCellBytes(name.size()), '\0');
    line.append(cell.data(), WriteCsvCell(name, cell.data()));
  }
  return line + "prediction\n";
}

// With the fewest digits that read back as the same number.
void AppendPrediction(const LabelSpec& label, float prediction, std::string& text) {
  std::array<char, 32> digits{};
  char* const last = digits.data() + digits.size();
  text.append(digits.data(),
              label.is_class
                  ? std::to_chars(digits.data(), last, prediction).ptr
                  : std::to_chars(digits.data(), last, prediction * label.stddev + label.mean).ptr);
}

}  // namespace

absl::StatusOr<Metrics> Evaluate(FileSystem& file_system, const ScoringJob& job, Reporter& reporter) {
  Scorer scorer;
  TESSERA_RETURN_IF_ERROR(scorer.Load(file_system, job, EncoderOptions::Labels::kEvaluation, {}, reporter));
  return scorer.session->Evaluate(*scorer.input);
}

absl::Status Predict(FileSystem& file_system, const ScoringJob& job,
                     const std::vector<std::string>& kept_columns, WritableFile& output, Reporter& reporter) {
  constexpr size_t kWriteBytes = 64 << 10;
  Scorer scorer;
  TESSERA_RETURN_IF_ERROR(
      scorer.Load(file_system, job, EncoderOptions::Labels::kNone, kept_columns, reporter));
  std::string text = HeaderLine(scorer.kept_columns);
  const auto write = [&](const Batch& batch) {
    for (int i = 0; i < batch.examples(); ++i) {
      text += batch.note(i);
      if (!batch.is_bad(i)) {
        AppendPrediction(scorer.session->spec().features.label, batch.prediction(i), text);
      }
      if (batch.is_bad(i) && scorer.kept_columns.empty()) text += "\"\"";  // Readers would skip a blank line.
      text += '\n';
      if (text.size() < kWriteBytes) continue;
      TESSERA_RETURN_IF_ERROR(output.Append(text));
      text.clear();
    }
    return absl::OkStatus();
  };
  TESSERA_RETURN_IF_ERROR(scorer.session->Score(*scorer.input, INT64_MAX, true, write).status());
  return output.Append(text);
}

}  // namespace tessera
