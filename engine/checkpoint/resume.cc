#include "engine/checkpoint/resume.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "engine/base/text.h"
#include "engine/checkpoint/load_model.h"
#include "engine/comm/wire.h"
#include "engine/job/job_fields.h"
#include "engine/job/settings.h"

namespace tessera::engine {
namespace {

constexpr const char* kRemedy =
    "Use another --job-dir, with --warm-start to keep the weights; or --restart to start over";

// The job without what leaves the model of each step as it is. Files are compared by their contents.
pb::Job ModelSettings(pb::Job job) {
  job.clear_job_dir();
  job.clear_machine();
  job.clear_precision();
  job.clear_deterministic();
  job.clear_warm_start();
  job.mutable_features()->clear_ip_ranges();
  pb::Input& input = *job.mutable_input();
  input.clear_train_files();
  input.clear_max_bad_rows();
  job.mutable_model()->clear_table_seeds();
  for (pb::Column& column : *job.mutable_columns()) column.clear_boolean_spelling();
  pb::Training& training = *job.mutable_training();
  training.clear_length();
  training.set_holdout(training.holdout());
  if (!IsSteered(training) || training.holdout() > 0) {
    input.clear_eval_files();
    training.clear_eval_steps();
  }
  if (!training.has_eval_steps()) training.clear_eval_batch_size();
  if (!MakesChecks(training) || training.refit()) training.clear_eval_every();
  if (!MakesChecks(training)) training.clear_best_metric();
  training.clear_checkpoint_steps();
  training.clear_checkpoint_seconds();
  training.clear_keep_checkpoints();
  return job;
}

// Empty if they are the same.
std::string DescribeChange(const Fingerprints& before, const Fingerprints& now, Reporter& reporter) {
  for (int i = 0; i < std::max(before.size(), now.size()); ++i) {
    if (i == now.size()) return before[i].path() + " is no longer among them";
    if (i == before.size()) return now[i].path() + " was not among them";
    if (before[i].size() == now[i].size() && before[i].hash() == now[i].hash()) {
      if (before[i].modified() != now[i].modified()) {
        reporter.Warn(now[i].path() +
                      " was written to since the checkpoint; its size and a sample of it are the same");
      }
    } else if (before[i].path() != now[i].path()) {
      return now[i].path() + " is in the place of " + before[i].path();
    } else if (before[i].size() != now[i].size()) {
      return absl::StrFormat("%s had %d bytes and has %d", now[i].path(), before[i].size(), now[i].size());
    } else {
      return now[i].path() + " has other contents";
    }
  }
  return "";
}

bool HasRanges(const pb::Manifest& manifest, const IpRangeTables& ranges) {
  return std::equal(ranges.begin(), ranges.end(), manifest.ip_ranges().begin(), manifest.ip_ranges().end(),
                    [](const auto& table, const pb::Section& section) {
                      return HashBytes(table->stored()) == section.checksum();
                    });
}

}  // namespace

absl::StatusOr<Fingerprints> FingerprintFiles(FileSystem& file_system, const TextFiles& files) {
  constexpr uint64_t kPieceBytes = 16 << 10;
  const uint64_t most_pieces = std::clamp<uint64_t>(2048 / files.files.size(), 2, 2048);
  Fingerprints prints;
  std::string piece;
  for (const TextFile& file : files.files) {
    TESSERA_ASSIGN_OR_RETURN(const auto opened, file.OpenBytes(file_system));
    const bool is_whole = file.size <= most_pieces * kPieceBytes;
    // Far fewer of a large file, since each costs a seek.
    const uint64_t pieces = is_whole ? CeilDiv(file.size, kPieceBytes) : std::min<uint64_t>(most_pieces, 64);
    uint64_t hash = 0;
    for (uint64_t i = 0; i < pieces; ++i) {
      const uint64_t offset = is_whole ? i * kPieceBytes : (file.size - kPieceBytes) * i / (pieces - 1);
      piece.resize(std::min(kPieceBytes, file.size - offset));
      TESSERA_RETURN_IF_ERROR(opened->ReadAt(offset, piece).status());
      hash = KeyedRandom(hash, HashBytes(piece));
    }
    pb::FileFingerprint& print = *prints.Add();
    print.set_path(file.path);
    print.set_size(file.size);
    print.set_hash(hash);
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(file.path));
    if (!is_whole && file.held.file == nullptr) print.set_modified(info.modified);
  }
  return prints;
}

absl::Status CheckResumable(const SavedModel& saved, const ResolvedJob& resolved, const Fingerprints& files,
                            Reporter& reporter) {
  const pb::Manifest& manifest = saved.manifest;
  if (!manifest.has_training())
    return BadJob("%s does not say where its training stopped. %s", saved.path, kRemedy);
  if (const std::string change = DescribeChange(manifest.training().files(), files, reporter);
      !change.empty()) {
    return BadJob("%s holds a job whose training files have changed: %s. %s", saved.directory, change,
                  kRemedy);
  }
  std::vector<std::string> differing =
      DifferingFields(ModelSettings(manifest.job()), ModelSettings(resolved.job));
  if (!HasRanges(manifest, resolved.ip_ranges)) differing.emplace_back("features.ip_ranges");
  if (differing.empty()) return absl::OkStatus();
  return BadJob("%s holds the model of a job that differs in %s. %s", saved.directory, QuoteSome(differing),
                kRemedy);
}

absl::StatusOr<BaseJob> BaseJobOf(FileSystem& file_system, const SavedModel& saved) {
  TESSERA_ASSIGN_OR_RETURN(IpRangeTables ranges, LoadIpRanges(file_system, saved));
  return BaseJob{saved.directory, saved.manifest.job(), std::move(ranges)};
}

}  // namespace tessera::engine
