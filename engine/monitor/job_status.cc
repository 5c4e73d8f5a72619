#include "engine/monitor/job_status.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/base/status.h"
#include "engine/base/stopwatch.h"
#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/model_reader.h"
#include "engine/memory/host.h"
#include "engine/monitor/job_files.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

using Json = nlohmann::ordered_json;

// Leaves `object` as it is unless the file is there and whole.
absl::Status ReadObject(FileSystem& file_system, const std::string& path, Json& object) {
  const absl::StatusOr<std::string> text = ReadWholeFile(file_system, path);
  if (absl::IsInternal(text.status())) {  // Fine only if it is known not to be there.
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
    if (info.kind == FileInfo::Kind::kFile) return text.status();
  }
  if (Json json = Json::parse(text.value_or(""), nullptr, false); json.is_object()) object = std::move(json);
  return absl::OkStatus();
}

absl::Status ReadHeartbeats(FileSystem& file_system, const std::string& directory, Json& beats) {
  const std::string folder = JoinPath(directory, kHeartbeatFolder);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfThere(file_system, folder));
  for (int rank = 0, ranks = kMaxRanks; rank < ranks; ++rank) {
    if (!std::ranges::binary_search(names, HeartbeatName(rank))) continue;
    Json beat;
    TESSERA_RETURN_IF_ERROR(ReadObject(file_system, JoinPath(folder, HeartbeatName(rank)), beat));
    if (beat.is_null()) continue;
    ranks = std::min(kMaxRanks, beat.at("ranks").get<int>());
    beats.push_back(std::move(beat));
  }
  return absl::OkStatus();
}

double Age(const Json& beat) { return std::max(0.0, WallTime() - beat.at("time").get<double>()); }
bool IsSilent(const Json& beat) {
  return Age(beat) >= std::max(10.0, 2 * beat.value("seconds_to_next", 1.0));
}
uint64_t Bytes(const Json& beat, const char* name) { return beat.at("memory").at(name); }

std::string Who(const Json& beat) {
  return absl::StrFormat("rank %d (process %d on %s)", beat.at("rank").get<int>(), beat.at("pid").get<int>(),
                         Quote(beat.at("host").get<std::string>()));
}

// The lock's file may have been removed, or not name its holder.
bool BeatsElsewhere(const std::string& directory, const Json& beat) {
  return !IsUrl(directory) && beat.at("boot") != BootId() && !IsSilent(beat);
}

std::string DescribeMemory(const Json& beat) {
  return absl::StrFormat("%s held %s of a limit of %s", Who(beat), FormatBytes(Bytes(beat, "resident")),
                         FormatBytes(Bytes(beat, "limit")));
}

struct Suspicion {
  enum Level : uint8_t { kUnlikely, kPossible, kLikely };

  Level level = kUnlikely;
  std::string reason;
  const Json* beat = nullptr;
};

// Tessera keeps to its own limit, so it is the machine's or the container's that kills.
Suspicion SuspectMemory(const Json& beat) {
  const uint64_t resident = Bytes(beat, "resident");
  const uint64_t left = Bytes(beat, "available") - std::min(Bytes(beat, "available"), resident);
  const bool is_same_boot = beat.at("boot") == BootId();
  const bool has_killed = is_same_boot && OutOfMemoryKills() > beat.at("out_of_memory_kills");
  const std::string free_memory =
      absl::StrFormat("the machine or its container had %s left", FormatBytes(left));
  if (left < resident / 8) return {Suspicion::kLikely, free_memory, &beat};
  if (has_killed)
    return {Suspicion::kLikely, "the kernel has since killed a process for lack of memory", &beat};
  if (beat.at("memory").at("limit_is_given") && resident > Bytes(beat, "limit") / 10 * 9) {
    return {Suspicion::kPossible,
            "it was near `machine.host_memory`, which a scheduler may enforce, though " + free_memory, &beat};
  }
  return {Suspicion::kUnlikely,
          free_memory + (is_same_boot ? ", and the kernel has killed nothing since" : ""), &beat};
}

std::string ExplainKill(const Json& beats, Json& status) {
  Suspicion worst = SuspectMemory(beats[0]);
  for (const Json& beat : beats) {
    const Suspicion suspicion = SuspectMemory(beat);
    const auto weight = [](const Suspicion& each) {
      return std::pair(each.level, Bytes(*each.beat, "resident"));
    };
    if (weight(suspicion) > weight(worst)) worst = suspicion;
  }
  constexpr std::array kLevels = {"unlikely", "possible", "likely"};
  constexpr std::array kVerdicts = {"is unlikely to be the cause", "is a possible cause",
                                    "is the likely cause"};
  status["memory"] = worst.beat->at("memory");
  status["out_of_memory"] = kLevels.at(worst.level);
  return absl::StrFormat(
      "Killed or crashed %s ago, while %s, at about step %s.\nAt its last heartbeat, %s.\nRunning out of "
      "memory %s: %s.\n%s",
      FormatDuration(Age(*worst.beat)), worst.beat->at("phase").get<std::string>(),
      FormatCount(status["step"]), DescribeMemory(*worst.beat), kVerdicts.at(worst.level), worst.reason,
      worst.level == Suspicion::kUnlikely ? "" : "A lower `machine.host_memory` puts the tables in tiers.\n");
}

std::string DescribeRunning(const Json& beats, Json& status) {
  if (beats.empty()) return "Running: reading the sample and planning.\n";
  const Json& first = beats[0];
  const Json& fullest = *std::max_element(beats.begin(), beats.end(), [](const Json& a, const Json& b) {
    return Bytes(a, "resident") < Bytes(b, "resident");
  });
  status["memory"] = fullest.at("memory");
  std::string text =
      absl::StrFormat("Running: %s, at step %s (%.0f%%); loss %.4g, %s rows/s, %s left.\nMemory: %s.\n",
                      first.at("phase").get<std::string>(), FormatCount(status["step"]),
                      100 * first.at("fraction").get<double>(), first.at("loss").get<double>(),
                      FormatCount(first.at("rows_per_second")), FormatDuration(first.at("seconds_left")),
                      DescribeMemory(fullest));
  for (const Json& beat : beats) {
    if (!IsSilent(beat)) continue;
    absl::StrAppendFormat(&text, "No heartbeat for %s from %s: it is stopped, dead or cut off.\n",
                          FormatDuration(Age(beat)), Who(beat));
  }
  return text;
}

std::string DescribeEnd(const Json& summary, Json& status) {
  const std::string state = status["status"] = summary.at("status");
  status["step"] = summary.at("steps");
  status["summary"] = summary;
  const std::string steps = FormatCount(status["step"]);
  if (state == "failed")
    return absl::StrFormat("Failed after step %s: %s\n", steps, summary.at("error").get<std::string>());
  if (state == "interrupted") return absl::StrFormat("Interrupted by a signal after step %s.\n", steps);
  std::string text =
      absl::StrFormat("Finished after %s steps and %s rows", steps, FormatCount(summary.at("train_rows")));
  for (const char* metric : {"auc", "log_loss", "rmse"}) {
    const Json& eval = summary.at("eval");
    if (eval.contains(metric) && eval[metric].is_number())
      absl::StrAppendFormat(&text, "; %s %.4f", metric, eval[metric].get<double>());
  }
  return text + ".\n";
}

}  // namespace

std::vector<std::string> ReadWarnings(FileSystem& file_system, const std::string& directory) {
  Json summary;
  ReadObject(file_system, JoinPath(directory, kSummaryName), summary).IgnoreError();
  std::vector<std::string> warnings;
  for (const Json& warning : summary["warnings"]) {
    if (warning.is_string()) warnings.push_back(warning);
  }
  return warnings;
}

bool HasHeartbeatElsewhere(FileSystem& file_system, const std::string& directory) try {
  Json beat;
  ReadObject(file_system, HeartbeatPath(directory, 0), beat).IgnoreError();
  return !beat.is_null() && BeatsElsewhere(directory, beat);
} catch (const Json::exception&) {
  return false;
}

absl::StatusOr<JobStatus> ReadJobStatus(FileSystem& file_system, const std::string& directory) try {
  // In this order, a job that ends meanwhile is not taken for a killed one.
  TESSERA_ASSIGN_OR_RETURN(const bool is_locked, file_system.IsLocked(JoinPath(directory, kLockName)));
  const std::string aside = JoinPath(directory, kRestartFolder);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfThere(file_system, aside));
  const bool is_restart =
      std::ranges::any_of(names, [](const std::string& name) { return name.starts_with(kSummaryName); });
  Json summary;
  TESSERA_RETURN_IF_ERROR(
      ReadObject(file_system, JoinPath(is_restart ? aside : directory, kSummaryName), summary));
  Json beats = Json::array();
  TESSERA_RETURN_IF_ERROR(ReadHeartbeats(file_system, directory, beats));
  const absl::StatusOr<SavedModel> saved =
      OpenManifest(file_system, is_restart ? RestartManifestPath(directory) : directory);
  if (absl::IsInternal(saved.status())) return saved.status();
  const bool is_running =
      is_locked || (summary.is_null() && !beats.empty() && BeatsElsewhere(directory, beats[0]));

  Json status = {{"status", is_running ? "running" : "killed"},
                 {"step", beats.empty() ? Json(0) : beats[0].at("step")},
                 {"checkpoint_step", saved.ok() ? Json(saved->manifest.step()) : Json()},
                 {"model_step", saved.ok() ? Json(ModelStep(saved->manifest)) : Json()},
                 {"keeps_earlier_model", is_restart}};
  if (saved.ok() && !is_running && status["step"] < status["checkpoint_step"])
    status["step"] = status["checkpoint_step"];
  std::string text;
  if (is_running) {
    text = DescribeRunning(beats, status);
  } else if (!summary.is_null()) {
    text = DescribeEnd(summary, status);
  } else if (!beats.empty()) {
    text = ExplainKill(beats, status);
  } else if (saved.ok() || is_restart) {
    status["status"] = "unknown";
    text = "There is a model, but no trace of the run that saved it.\n";
  } else {
    return BadJob("no job has run in %s; give the `job_dir` of one", directory);
  }
  if (saved.ok() && status["status"] != "finished") {
    absl::StrAppendFormat(&text, "The last checkpoint is of step %s%s.\n",
                          FormatCount(saved->manifest.step()),
                          is_running ? "" : ", from which the job that saved it resumes");
  }
  if (is_restart) {
    text += "The directory's model, summary, report and metrics are still those of the earlier job.\n";
  } else if (saved.ok() && saved->manifest.has_stand_in()) {
    absl::StrAppendFormat(&text, "Until the job finishes, its model is that of step %s.\n",
                          FormatCount(ModelStep(saved->manifest)));
  }
  if (absl::IsDataLoss(saved.status())) absl::StrAppendFormat(&text, "%s\n", saved.status().message());
  status["heartbeats"] = beats;
  return JobStatus{text, status.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"};
} catch (const Json::exception& error) {
  return BadData("%s: its summary or a heartbeat is not as a job writes it (%s)", directory, error.what());
}

void WarnIfExportIsUnfinished(FileSystem& file_system, const std::string& directory,
                              const std::string& source, Reporter& reporter) {
  absl::StatusOr<SavedModel> written = OpenManifest(file_system, directory);
  if (!written.ok()) return;
  written->directory = source;
  WarnIfUnfinished(*written, reporter);
}

}  // namespace tessera::engine
