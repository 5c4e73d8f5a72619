#include "engine/train/online_job.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "engine/base/text.h"
#include "engine/checkpoint/job_changes.h"
#include "engine/checkpoint/load_model.h"
#include "engine/config/columns.h"
#include "engine/config/engine_settings.h"
#include "engine/config/remarks.h"
#include "engine/config/validate.h"
#include "engine/features/example_encoder.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

constexpr const char* kSampleName = "the sample";
constexpr const char* kSavedName = "the saved model";

// Inference reads files, so the sample is shown to it as one.
class FileSystemWithSample final : public ForwardingFileSystem {
 public:
  FileSystemWithSample(FileSystem& base, std::string name, std::string text)
      : ForwardingFileSystem(base), name_(std::move(name)), text_(std::move(text)) {}

  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    return path == name_ ? FileInfo{FileInfo::Kind::kFile, text_.size(), path} : base().Stat(path);
  }
  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    return path == name_ ? std::make_unique<Text>(text_) : base().Open(path);
  }

 private:
  class Text final : public ReadableFile {
   public:
    explicit Text(std::string_view text) : text_(text) {}
    absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override {
      return text_.copy(buffer.data(), buffer.size(), std::min<uint64_t>(offset, text_.size()));
    }

   private:
    std::string_view text_;
  };

  const std::string name_;
  const std::string text_;
};

std::string LineOf(std::span<const Value> cells) {
  std::string text;
  for (const Value& cell : cells) {
    const std::string_view content = cell.text();
    text += '"' + absl::StrReplaceAll({content.data(), content.size()}, {{"\"", "\"\""}}) + "\"\t";
  }
  text.back() = '\n';
  return text;
}

// Up to `most_rows` examples from all over the sample, less those too long for a row. Returns how many. One
// more follows, so that inference sizes the tables for values that are yet to come.
int WriteSample(const Examples& sample, size_t most_rows, size_t max_row_bytes, std::string& text) {
  text = LineOf(std::vector<Value>(sample.columns.begin(), sample.columns.end()));
  const size_t width = sample.columns.size();
  const size_t wanted = std::min(most_rows, sample.size());
  int rows = 0;
  std::string last;
  for (size_t i = 0; i < wanted; ++i) {
    std::string line = LineOf(sample.values.subspan(i * sample.size() / wanted * width, width));
    if (line.size() >= max_row_bytes) continue;
    text += last = std::move(line);
    ++rows;
  }
  text += last;
  return rows;
}

// A saved job has settled everything, so one row with its columns will do.
std::string StandInSample(const pb::Job& saved, const pb::Label& given) {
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
  std::string text;
  WriteSample({columns, values}, 1, SIZE_MAX, text);
  return text;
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

// Settles the columns, since the format may type them, and returns the sample's text.
absl::StatusOr<std::string> StartFromSample(const Rank& rank, const Examples& sample, pb::Job& job) {
  std::string text;
  if (rank.is_first()) {
    TESSERA_RETURN_IF_ERROR(CheckShape(sample));
    if (sample.size() == 0)
      return BadJob("a new job needs a sample of its examples, to infer its features from");
    TESSERA_RETURN_IF_ERROR(
        ExpandColumns({.columns = {sample.columns.begin(), sample.columns.end()}}, kSampleName, job));
    TESSERA_RETURN_IF_ERROR(CheckCapacitiesAreGiven(job));
    const int rows =
        WriteSample(sample, job.input().sample_rows(), BlockSizesOf(job.input()).max_row_bytes, text);
    job.mutable_input()->set_sample_rows(std::max(rows, 1));
  }
  const pb::Machine own_machine = job.machine();
  TESSERA_ASSIGN_OR_RETURN(const std::string settled, rank.peers.Broadcast(job.SerializeAsString()));
  if (!job.ParseFromString(settled)) return RunFailure("the first rank's job is garbled");
  *job.mutable_machine() = own_machine;
  return rank.peers.Broadcast(text);
}

// What the job says of files still holds for those that its model is run on later.
void CopyFileSettings(const pb::Input& from, pb::Input& to) {
  const pb::Input resolved = std::exchange(to, from);
  to.set_multi_separator(resolved.multi_separator());
  to.set_max_ids_per_row(resolved.max_ids_per_row());
  if (resolved.has_planned_ids_per_row()) to.set_planned_ids_per_row(resolved.planned_ids_per_row());
  PinDefaults(to);
}

// The job as it reads a sample's text, under the given name.
pb::Job ReadingSample(pb::Job job, const std::string& name) {
  pb::Input& input = *job.mutable_input();
  input.set_format(pb::Input::TSV);
  input.clear_column_names();
  input.set_quoting(true);
  input.set_shuffle(false);
  input.add_train_files(name);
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

  FileSystemWithSample with_sample(rank.file_system, kSavedName, StandInSample(complete, {}));
  MeteredFileSystem file_system(with_sample, [] {});
  const Rank reader{rank.peers, file_system, rank.reporter, rank.ranks_in_process};
  TESSERA_ASSIGN_OR_RETURN(ResolvedJob resolved, InspectJob(reader, ReadingSample(job, kSavedName), nullptr));
  if (given.features().ip_ranges().empty()) {
    TESSERA_ASSIGN_OR_RETURN(resolved.ip_ranges, LoadIpRanges(rank.file_system, saved));
  }
  WarnOfSome(IdleSettings(complete, given, resolved.train_files.layouts[0]), rank.reporter);
  TESSERA_RETURN_IF_ERROR(MeasureJob(reader, RowSource::kStream, resolved));
  TESSERA_RETURN_IF_ERROR(CheckSameRanges(saved, resolved.ip_ranges));
  resolved.job = job;
  return resolved;
}

}  // namespace

absl::StatusOr<ResolvedJob> ResolveOnlineJob(const Rank& rank, pb::Job job, TrainingDirectory& directory,
                                             const Examples& sample) {
  DropSettingsForFiles(job, rank.reporter);
  TESSERA_RETURN_IF_ERROR(ValidateJob(job));
  TESSERA_ASSIGN_OR_RETURN(const std::optional<BaseJob> base, directory.FindWarmStart());
  if (directory.resumed()) return Resume(rank, *directory.resumed(), job);
  pb::Input for_files = job.input();
  std::string text;
  if (base) {
    for_files = base->job.input();
    for_files.clear_train_files();
    for_files.clear_eval_files();
    for_files.MergeFrom(job.input());
    if (!job.input().column_names().empty()) *for_files.mutable_column_names() = job.input().column_names();
    *job.mutable_input() = for_files;
    if (!job.training().has_seed()) job.mutable_training()->set_seed(base->job.training().seed());
    text = StandInSample(base->job, job.label());
  } else {
    TESSERA_ASSIGN_OR_RETURN(text, StartFromSample(rank, sample, job));
  }
  const std::string name = base ? kSavedName : kSampleName;

  FileSystemWithSample with_sample(rank.file_system, name, std::move(text));
  MeteredFileSystem file_system(with_sample, [] {});
  TESSERA_ASSIGN_OR_RETURN(ResolvedJob resolved,
                           ResolveJob({rank.peers, file_system, rank.reporter, rank.ranks_in_process},
                                      ReadingSample(job, name), base ? &*base : nullptr, RowSource::kStream));
  CopyFileSettings(for_files, *resolved.job.mutable_input());
  return resolved;
}

}  // namespace tessera::engine
