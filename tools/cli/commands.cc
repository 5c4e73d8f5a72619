#include "tools/cli/commands.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/base/printable.h"
#include "engine/base/text.h"
#include "engine/io/store_file_system.h"
#include "engine/monitor/job_status.h"
#include "engine/spec/public_status.h"
#include "tessera/device.h"
#include "tessera/model.h"
#include "tools/generate/generate.h"
#include "tools/tune/search_status.h"

namespace tessera::engine::cli {
namespace {

struct Context {
  bool is_first() const { return options.cluster->rank() == 0; }
  absl::Status Print(std::string_view text) const {
    return is_first() ? WriteStandardOutput(Printable(text)) : absl::OkStatus();
  }
  template <typename Result>
  absl::Status PrintResult(const Result& result) const {
    return Print(arguments.Has("--json") ? result.json : WithFlags(result.text));
  }

  const Arguments& arguments;
  const Job& job;
  Console& console;
  RunOptions options;
};

absl::Status RunTrain(const Context& c) {
  const Start start = c.arguments.Has("--restart") ? Start::kRestart : Start::kResume;
  TESSERA_ASSIGN_OR_RETURN(const auto summary, FromPublic(tessera::Train(c.job, c.options, start)));
  TESSERA_RETURN_IF_ERROR(c.PrintResult(summary));
  if (summary.finished) return absl::OkStatus();
  return absl::CancelledError(absl::StrFormat("interrupted after step %d", summary.steps));
}

absl::Status RunPlan(const Context& c) {
  TESSERA_ASSIGN_OR_RETURN(const Plan plan, FromPublic(tessera::PlanJob(c.job, c.options)));
  TESSERA_RETURN_IF_ERROR(c.PrintResult(plan));
  return FromPublic(plan.fits);
}

absl::Status RunInit(const Context& c) {
  TESSERA_ASSIGN_OR_RETURN(const Job whole, FromPublic(tessera::CompleteJob(c.job, c.options)));
  return c.Print("# proto-file: proto/job.proto\n# proto-message: tessera.pb.Job\n" + whole.ToText());
}

absl::Status RunScoring(const Context& c) {
  const Scoring scoring{c.arguments.Last("--model"), c.arguments.All("--files"), c.job};
  if (c.arguments.command == kEval) {
    TESSERA_ASSIGN_OR_RETURN(const auto metrics, FromPublic(tessera::Evaluate(scoring, c.options)));
    return c.PrintResult(metrics);
  }
  const std::string path = c.arguments.Last("--out", "-");
  if (path.empty()) return BadJob("--out needs a value: FILE");
  const auto print = [](std::string_view text) { return ToPublic(WriteStandardOutput(text)); };
  return FromPublic(tessera::Predict(
      scoring, {path == "-" ? "" : path, print, c.arguments.List("--keep"), c.arguments.Has("--keep-exact")},
      c.options));
}

absl::Status RunExport(const Context& c) {
  const std::map<std::string, ExportPrecision> precisions = {
      {"fp32", ExportPrecision::kFp32}, {"fp16", ExportPrecision::kFp16}, {"int8", ExportPrecision::kInt8}};
  const std::string name = c.arguments.Last("--precision", "fp32");
  const auto precision = precisions.find(absl::AsciiStrToLower(name));
  if (precision == precisions.end())
    return BadJob("--precision: %s is not one of 'fp32', 'fp16', 'int8'", Quote(name));
  const std::string directory = c.arguments.Last("--out");
  TESSERA_RETURN_IF_ERROR(FromPublic(Export(c.arguments.Last("--model"), directory, precision->second)));
  WarnIfExportIsUnfinished(*OpenFileSystem(), directory, c.arguments.Last("--model"), c.console);
  return c.Print(
      absl::StrFormat("Exported the model to %s, with %s embeddings\n", directory, precision->first));
}

absl::Status RunStatus(const Context& c) {
  const std::string directory = c.arguments.Last("DIR");
  TESSERA_ASSIGN_OR_RETURN(const JobStatus status, HoldsSearch(directory)
                                                       ? ReadSearchStatus(directory)
                                                       : ReadJobStatus(*OpenFileSystem(), directory));
  return c.PrintResult(status);
}

absl::Status RunCheckDevice(const Context& c) {
  TESSERA_ASSIGN_OR_RETURN(const DeviceReport report, FromPublic(CheckDevice(c.options)));
  TESSERA_RETURN_IF_ERROR(c.PrintResult(report));
  return FromPublic(report.verdict);
}

absl::Status RunGenerate(const Context& c) {
  GenerateOptions options{.workload = c.arguments.Last("WORKLOAD"),
                          .path = c.arguments.Last("--out"),
                          .cover_all_rows = c.arguments.Has("--cover-all-rows")};
  if (!absl::SimpleAtoi(c.arguments.Last("--rows"), &options.rows)) {
    return BadJob("--rows: %s is not a whole number", Quote(c.arguments.Last("--rows")));
  }
  if (!absl::SimpleAtoi(c.arguments.Last("--seed", "0"), &options.seed)) {
    return BadJob("--seed: %s is not a whole number from 0 up", Quote(c.arguments.Last("--seed")));
  }
  TESSERA_ASSIGN_OR_RETURN(const GeneratedFile file, Generate(*OpenFileSystem(), options, c.console));
  const nlohmann::ordered_json json = {
      {"workload", options.workload},
      {"rows", options.rows},
      {"seed", options.seed},
      {"text_bytes", file.text_bytes},
      {"positive_rate", static_cast<double>(file.positives) / static_cast<double>(options.rows)},
      {"best_auc", file.best.auc.value_or(NAN)},  // Printed as null.
      {"best_log_loss", file.best.log_loss.value_or(NAN)}};
  return c.Print(json.dump() + "\n");
}

}  // namespace

absl::Status RunCommand(const Arguments& arguments, const Job& job, Cluster& cluster, Console& console) {
  Context context{arguments, job, console, console.Callbacks()};
  context.options.cluster = &cluster;
  context.options.limits_whole_process = true;
  if (!arguments.help.empty()) return context.Print(arguments.help);
  // The first process does these alone, once all are known to have been given the same.
  if ((arguments.command & kReadingCommands) == 0) {
    const char* name = std::ranges::find(kCommands, arguments.command, &CommandInfo::command)->name;
    TESSERA_RETURN_IF_ERROR(FromPublic(cluster.Agree({}, name)));
    if (!context.is_first()) return absl::OkStatus();
  }
  switch (arguments.command) {
    case kGenerate:
      return RunGenerate(context);
    case kCheckDevice:
      return RunCheckDevice(context);
    case kStatus:
      return RunStatus(context);
    case kExport:
      return RunExport(context);
    case kServe:
      return RunServe(arguments, console);
    case kTrain:
      return RunTrain(context);
    case kPlan:
      return RunPlan(context);
    case kInit:
      return RunInit(context);
    default:
      return RunScoring(context);
  }
}

}  // namespace tessera::engine::cli
