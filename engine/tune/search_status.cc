#include "engine/tune/search_status.h"

#include <nlohmann/json.hpp>

#include "engine/monitor/job_files.h"
#include "engine/tune/results.h"
#include "engine/tune/search_directory.h"

namespace tessera::engine {

bool HoldsSearch(const std::string& directory) {
  return LocalFileSystem().Stat(JoinPath(directory, kSearchName)).value_or(FileInfo()).kind ==
         FileInfo::Kind::kFile;
}

absl::StatusOr<JobStatus> ReadSearchStatus(const std::string& directory) {
  // In this order, a search that ends meanwhile is not taken for a killed one.
  const absl::StatusOr<bool> is_locked = LocalFileSystem().IsLocked(JoinPath(directory, kLockName));
  const std::string text = ReadWholeFile(LocalFileSystem(), JoinPath(directory, kSummaryName)).value_or("");
  TESSERA_ASSIGN_OR_RETURN(std::optional<StoredSearch> stored, ReadSearch(directory));
  if (!stored) return BadJob("no search has run in %s", directory);
  SearchResults results{directory, std::move(stored->search), std::move(stored->trials)};

  nlohmann::json summary = nlohmann::json::parse(text, nullptr, false);
  const bool has_summary = summary.is_object() && summary["status"].is_string();
  const bool is_running = is_locked.value_or(!has_summary);
  results.status = is_running ? "running" : has_summary ? summary["status"].get<std::string>() : "killed";
  if (!is_running && has_summary && summary["error"].is_string()) results.error = summary["error"];
  for (pb::Trial& trial : results.trials) {
    if (!is_running && trial.status() == pb::Trial::RUNNING) trial.set_status(pb::Trial::INTERRUPTED);
  }
  const bool resumes = results.status == "killed" || results.status == "interrupted";
  return JobStatus{
      absl::StrFormat("The search %s %s, with %s; maxTrials is %d.%s\n%s%s",
                      is_running ? "is"
                      : resumes  ? "was"
                                 : "has",
                      results.status, CountTrials(results.trials), results.search.space().max_trials(),
                      resumes ? " The same command resumes it." : "",
                      results.error.empty() ? "" : results.error + "\n", DescribeTrials(results)),
      ToJson(results)};
}

}  // namespace tessera::engine
