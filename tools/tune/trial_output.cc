#include "tools/tune/trial_output.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/memory/memory_plan.h"
#include "engine/monitor/job_files.h"
#include "engine/monitor/job_status.h"

namespace tessera::engine {
namespace {

using Json = nlohmann::ordered_json;

// Leaves out the lists that grow with the model. Not an object unless the text is one.
Json ParseBriefly(std::string_view text) {
  const auto keeps = [](int depth, Json::parse_event_t event, const Json& key) {
    return depth != 1 || event != Json::parse_event_t::key ||
           (key != "tables" && key != "exact_tables" && key != "advice");
  };
  return Json::parse(text, keeps, false);
}

// `path` is like "/memory/host/peak".
const Json& Find(const Json& json, const std::string& path) {
  static const Json kNull;
  const Json::json_pointer pointer(path);
  return json.contains(pointer) ? json.at(pointer) : kNull;
}

uint64_t CountAt(const Json& json, const std::string& path) {
  const Json& count = Find(json, path);
  return count.is_number_unsigned() ? count.get<uint64_t>() : 0;
}

std::optional<double> MetricOf(const Json& object, const std::string& prefix, const std::string& metric) {
  if (metric == "loss") {
    const std::optional<double> log_loss = MetricOf(object, prefix, "log_loss");
    return log_loss ? log_loss : MetricOf(object, prefix, "rmse");
  }
  const auto found = object.find(prefix + metric);
  return found != object.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

// Empty if it cannot be read.
std::string ReadPiece(const std::string& path, uint64_t offset, size_t most) {
  const auto file = LocalFileSystem().Open(path);
  std::string piece(most, '\0');
  piece.resize(file.ok() ? (*file)->ReadAt(offset, piece).value_or(0) : 0);
  return piece;
}

FileInfo InfoOf(const std::string& path) { return LocalFileSystem().Stat(path).value_or(FileInfo()); }

std::vector<std::string> LinesOf(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipWhitespace());
}

// What the heartbeats say, but for the checkpoint, which the search does not keep.
std::string DescribeLastMoments(const std::string& folder) {
  const absl::StatusOr<JobStatus> status = ReadJobStatus(LocalFileSystem(), folder);
  const Json json = ParseBriefly(status.ok() ? status->json : "");
  if (Find(json, "/status") != "killed") return "";
  std::string text;
  for (const std::string& line : LinesOf(status->text)) {
    // That verdict rests only on being near the limit, as every trial is.
    if (line.starts_with("Running out of memory") && Find(json, "/out_of_memory") == "possible") {
      return text +
             "\nRunning out of memory is unlikely to be the cause: that limit is its planned share, and its "
             "host had memory to spare.";
    }
    if (!line.starts_with("The last checkpoint")) text += "\n" + line;
  }
  return text;
}

Json SummaryOf(const std::string& folder) {
  return ParseBriefly(ReadWholeFile(LocalFileSystem(), JoinPath(folder, kSummaryName)).value_or(""));
}

}  // namespace

absl::StatusOr<TrialPlan> ReadPlan(const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(LocalFileSystem(), path));
  const size_t start = std::min(text.find("{\n"), text.size());
  const Json json = ParseBriefly(std::string_view(text).substr(start, text.rfind("\n}") + 2 - start));
  if (CountAt(json, "/memory/host/planned") == 0)
    return RunFailure(
        "%s holds no plan. The launcher must run its arguments, and pass their output on as it is", path);
  TrialPlan plan{Find(json, "/device") == "cuda"};
  for (const Json& rank : Find(json, "/by_rank"))
    plan.has_tiers |= CountAt(rank, "/device_cache") + CountAt(rank, "/host_cache") > 0;
  for (const auto& [memory, prefix] :
       {std::pair{&plan.host, "/memory/host/"}, {&plan.device, "/memory/device/"}}) {
    memory->set_limit(CountAt(json, std::string(prefix) + "limit"));
    memory->set_planned(CountAt(json, std::string(prefix) + "planned"));
  }
  for (const Json& item : Find(json, "/memory/host/items")) {
    if (Find(item, "/name") == kKeptRowsItem) plan.kept_row_bytes = CountAt(item, "/bytes");
  }
  plan.host.set_planned(plan.host.planned() - plan.kept_row_bytes);
  return plan;
}

void ReadSummary(const std::string& folder, const std::string& scored_on, const std::string& metric,
                 pb::Trial& trial) {
  const Json summary = SummaryOf(folder);
  if (!summary.is_object()) return;
  trial.set_steps(static_cast<int64_t>(CountAt(summary, "/steps")));
  trial.mutable_host()->set_peak(CountAt(summary, "/memory/host/peak"));
  trial.mutable_device()->set_peak(CountAt(summary, "/memory/device/peak"));
  const Json& scores = Find(summary, "/" + scored_on);
  const std::optional<double> value = MetricOf(scores, "", metric);
  if (!value || Find(summary, "/status") != "finished") return;
  trial.set_metric(*value);
  trial.set_found_its_length(Find(summary, "/early_stopping").is_object());
  trial.set_trained_rows(static_cast<int64_t>(CountAt(summary, "/train_rows")));
  trial.set_scored_rows(static_cast<int64_t>(CountAt(scores, "/rows")));
}

CurveReader::CurveReader(const std::string& folder, const std::string& scored_on, std::string metric)
    : path_(JoinPath(folder, kMetricsName)), prefix_(scored_on + "/"), metric_(std::move(metric)) {}

bool CurveReader::AddLine(std::string_view text, pb::Trial& trial) {
  const Json line = Json::parse(text, nullptr, false);
  const std::optional<double> value = MetricOf(line, prefix_, metric_);
  if (!value) return false;
  auto& curve = *trial.mutable_curve();
  constexpr int kMostPoints = 48;
  if (curve.size() == kMostPoints) {  // The point between the closest neighbours goes.
    const auto gap = [&](int i) { return curve[i + 1].step() - curve[i - 1].step(); };
    int closest = 1;
    for (int i = 2; i + 1 < kMostPoints; ++i) closest = gap(i) < gap(closest) ? i : closest;
    curve.DeleteSubrange(closest, 1);
  }
  pb::Trial::Point& point = *curve.Add();
  point.set_step(static_cast<int64_t>(CountAt(line, "/step")));
  point.set_value(*value);
  return true;
}

bool CurveReader::Update(pb::Trial& trial) {
  const FileInfo info = InfoOf(path_);
  if (info.identity != identity_) {
    identity_ = info.identity;
    offset_ = 0;
    trial.clear_curve();
  }
  bool has_changed = false;
  while (offset_ < info.size) {
    const std::string piece = ReadPiece(path_, offset_, 16 << 10);
    const size_t whole = piece.rfind('\n') + 1;
    if (whole == 0) break;
    offset_ += whole;
    for (const std::string& line : LinesOf(piece.substr(0, whole))) has_changed |= AddLine(line, trial);
  }
  return has_changed;
}

TrialLog::TrialLog(std::string path) : path_(std::move(path)), start_(InfoOf(path_).size) {}

std::string TrialLog::Tail() const {
  constexpr uint64_t kMost = 32 << 10;
  const uint64_t size = InfoOf(path_).size;
  std::string tail = ReadPiece(path_, std::max(start_, size - std::min(size, kMost)), kMost);
  std::ranges::replace_if(tail, [](char c) { return c != '\n' && absl::ascii_iscntrl(c); }, ' ');
  return tail;
}

std::vector<std::string> TrialLog::Warnings() const {
  std::vector<std::string> warnings;
  bool is_in_warning = false;
  for (const std::string& line : LinesOf(Tail())) {
    if (is_in_warning && line.starts_with(' ')) {
      warnings.back() += "\n" + line;
      continue;
    }
    absl::string_view text = line;
    is_in_warning = absl::ConsumePrefix(&text, "warning: ");
    if (is_in_warning) warnings.emplace_back(text);
  }
  return warnings;
}

std::string TrialLog::Error() const {
  std::vector<std::string> lines = LinesOf(Tail());
  const auto is_rule = [](const std::string& line) { return line.starts_with("--------"); };  // mpirun's.
  auto first =
      std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with("error: "); });
  if (first != lines.end()) {
    first->erase(0, std::strlen("error: "));
    lines.erase(std::find_if(first + 1, lines.end(), is_rule), lines.end());
  } else {
    std::erase_if(lines, is_rule);
    first = lines.end() - std::min<ptrdiff_t>(std::ssize(lines), 4);
  }
  constexpr size_t kLongest = 2000;
  return absl::StrJoin(first, lines.end(), "\n").substr(0, kLongest);
}

// The other ranks may have printed errors of their own, before it or after.
std::string TrialLog::KilledRank() const {
  for (const std::string& line : LinesOf(Tail())) {
    if (absl::StrContains(line, "exited on signal")) return "\n" + line;
  }
  return "";
}

void ExplainFailure(const std::string& folder, const ChildProcess::Ending& ending, const TrialLog& log,
                    pb::Trial& trial) {
  const std::string error = log.Error();
  // A launcher tells by its exit code which signal ended a rank.
  const int signal = ending.code > 128 && ending.code <= 128 + SIGSYS ? ending.code - 128 : ending.signal;
  if (signal == 0) {
    constexpr int kDoesNotFit = 4;
    trial.set_status(ending.code == kDoesNotFit                     ? pb::Trial::NEVER_FITS
                     : Find(SummaryOf(folder), "/diverged") == true ? pb::Trial::DIVERGED
                                                                    : pb::Trial::FAILED);
    trial.set_explanation(
        error.empty() ? absl::StrFormat("it ended with the exit code %d, and said nothing", ending.code)
                      : error);
    return;
  }
  const bool is_own =
      signal == SIGSEGV || signal == SIGABRT || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
  trial.set_status(is_own ? pb::Trial::CRASHED : pb::Trial::KILLED);
  const char* const name = sigabbrev_np(signal);
  const std::string what =
      name == nullptr ? absl::StrFormat("signal %d", signal) : absl::StrFormat("SIG%s", name);
  trial.set_explanation((is_own ? "it crashed with " + what + ", and its log has the stack."
                                : "it was ended by " + what + ", which the search did not send.") +
                        log.KilledRank() + DescribeLastMoments(folder));
}

}  // namespace tessera::engine
