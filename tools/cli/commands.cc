#include "tools/cli/commands.h"

#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "engine/base/text.h"
#include "engine/generate/generate.h"
#include "engine/io/output_file.h"
#include "engine/job/job_fields.h"
#include "engine/job/resolve.h"
#include "engine/job/settings.h"
#include "engine/train/score.h"
#include "engine/train/train.h"
#include "tools/cli/job_flags.h"

namespace tessera::cli {
namespace {

std::string Describe(const Metrics& metrics) {
  std::string text = absl::StrFormat("Evaluated %s rows:", FormatCount(metrics.rows));
  if (metrics.auc) absl::StrAppendFormat(&text, " AUC %.4f,", *metrics.auc);
  if (metrics.log_loss) absl::StrAppendFormat(&text, " log loss %.4f,", *metrics.log_loss);
  if (metrics.accuracy) absl::StrAppendFormat(&text, " accuracy %.4f,", *metrics.accuracy);
  return text + (metrics.rmse ? absl::StrFormat(" RMSE %.5g\n", *metrics.rmse) : " all of weight 0\n");
}

std::string Describe(const Summary& summary, const std::string& directory) {
  std::string text =
      absl::StrFormat("Trained on %s rows in %s steps and %.2f s, %s rows/s\n",
                      FormatCount(summary.train_rows), FormatCount(summary.steps), summary.seconds.train,
                      FormatCount(static_cast<uint64_t>(summary.RowsPerSecond())));
  if (summary.eval) text += Describe(*summary.eval);
  for (const auto& [space, budget] :
       {std::pair{"Host", &summary.plan.host}, std::pair{"GPU", &summary.plan.gpu}}) {
    if (budget->planned == 0) continue;
    absl::StrAppendFormat(&text, "%s memory: peak %s, planned %s, limit %s\n", space,
                          FormatBytes(budget->peak), FormatBytes(budget->planned),
                          FormatBytes(budget->limit));
  }
  return summary.saved_model ? text + "Saved the model in " + directory + "\n" : text;
}

struct Context {
  const Arguments& arguments;
  FileSystem& file_system;
  WritableFile& output;
  Reporter& reporter;
};

absl::Status RunTrain(const Context& c, const pb::Job& job) {
  TESSERA_ASSIGN_OR_RETURN(const Summary summary,
                           Train(c.file_system, job, c.arguments.Has("--restart"), c.reporter));
  TESSERA_RETURN_IF_ERROR(
      c.output.Append(c.arguments.Has("--json") ? ToJson(summary) : Describe(summary, job.job_dir())));
  if (summary.status == Summary::Status::kFinished) return absl::OkStatus();
  return absl::CancelledError(absl::StrFormat("interrupted after step %d", summary.steps));
}

absl::Status RunPlan(const Context& c, const pb::Job& job) {
  TESSERA_ASSIGN_OR_RETURN(const PlanReport plan, PlanTraining(c.file_system, job, c.reporter));
  TESSERA_RETURN_IF_ERROR(c.output.Append(c.arguments.Has("--json") ? ToJson(plan) : DescribePlan(plan)));
  return CheckFits(plan);
}

absl::Status RunInit(const Context& c, const pb::Job& job) {
  TESSERA_ASSIGN_OR_RETURN(const ResolvedJob resolved, ResolveJob(c.file_system, job, c.reporter));
  TESSERA_RETURN_IF_ERROR(ModelSpecOf(resolved.job).status());
  return c.output.Append("# proto-file: proto/job.proto\n# proto-message: tessera.pb.Job\n" +
                         PrintMessage(resolved.job));
}

absl::Status RunScoring(const Context& c, const pb::Job& settings) {
  const ScoringJob job{c.arguments.Last("--model"), c.arguments.All("--files"), settings};
  if (job.files.empty()) return BadJob("there is nothing to score; give --files");
  if (c.arguments.command == kEval) {
    TESSERA_ASSIGN_OR_RETURN(const Metrics metrics, Evaluate(c.file_system, job, c.reporter));
    return c.output.Append(c.arguments.Has("--json") ? ToJson(metrics) : Describe(metrics));
  }
  std::unique_ptr<WritableFile> file;
  if (const std::string path = c.arguments.Last("--out", "-"); path != "-") {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> inputs, ExpandPaths(c.file_system, job.files));
    TESSERA_ASSIGN_OR_RETURN(const FileInfo replaced, c.file_system.Stat(path));
    for (const std::string& input : inputs) {
      TESSERA_ASSIGN_OR_RETURN(const FileInfo info, c.file_system.Stat(input));
      if (info.identity == replaced.identity) {
        return BadJob("--out %s would replace an input file; choose another name", path);
      }
    }
    TESSERA_ASSIGN_OR_RETURN(file, CreateOutput(c.file_system, path));
  }
  WritableFile& output = file != nullptr ? *file : c.output;
  TESSERA_RETURN_IF_ERROR(Predict(c.file_system, job, c.arguments.List("--keep"), output, c.reporter));
  return output.Commit();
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
  TESSERA_ASSIGN_OR_RETURN(const GeneratedFile file, Generate(c.file_system, options, c.reporter));
  const nlohmann::ordered_json json = {
      {"workload", options.workload},
      {"rows", options.rows},
      {"seed", options.seed},
      {"text_bytes", file.text_bytes},
      {"positive_rate", static_cast<double>(file.positives) / static_cast<double>(options.rows)},
      {"best_auc", file.best.auc.value_or(NAN)},  // Printed as null.
      {"best_log_loss", file.best.log_loss.value_or(NAN)}};
  return c.output.Append(json.dump() + "\n");
}

}  // namespace

absl::Status RunCommand(const Arguments& arguments, FileSystem& file_system, WritableFile& output,
                        Reporter& reporter) {
  const Context context{arguments, file_system, output, reporter};
  if (arguments.command == kGenerate) return RunGenerate(context);
  TESSERA_ASSIGN_OR_RETURN(const pb::Job job, JobFromArguments(file_system, arguments));
  switch (arguments.command) {
    case kTrain:
      return RunTrain(context, job);
    case kPlan:
      return RunPlan(context, job);
    case kInit:
      return RunInit(context, job);
    default:
      return RunScoring(context, job);
  }
}

}  // namespace tessera::cli
