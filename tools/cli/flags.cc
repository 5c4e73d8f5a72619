#include "tools/cli/flags.h"

namespace tessera::engine::cli {
namespace {

// Those that set nothing in the job.
std::vector<Flag> OwnFlags() {
  // clang-format off
  return {
    {"JOB", "FILE", Arity::kOne, kJobCommands, "Job", "A job in protobuf text format or JSON. Flags override it"},
    {"DIR", "DIR", Arity::kRequired, kStatus, "Job", "The job directory"},
    {"WORKLOAD", "NAME", Arity::kRequired, kGenerate, "Data", "criteo, criteo-small, criteo-wide, clicks1400, onehot4000, onehot4000-expanded, multihot, ip-octets, ip20m or dcnv2"},
    {"--config", "FILE", Arity::kRequired, kTune, "Search", "What to search, in Vertex AI's or Cloud ML's YAML. --host-memory and --device-memory limit all trials together"},
    {"--launcher", "COMMAND", Arity::kOne, kTune, "Search", "Starts each trial, such as 'mpirun -n 2 --host a,b' [none]"},
    {"--rows", "N", Arity::kRequired, kGenerate, "Data", "Rows to write"},
    {"--seed", "N", Arity::kOne, kGenerate, "Data", "Picks the rows; the planted model is always the same [0]"},
    {"--out", "FILE", Arity::kRequired, kGenerate, "Data", "Where to write; gzip if it ends in .gz"},
    {"--cover-all-rows", "", Arity::kNone, kGenerate, "Data", "Draw ids that reach every table row"},
    {"--model", "DIR", Arity::kRequired, kModelCommands | kExport | kServe, "Files", "A job directory; one of its manifests, such as DIR/model-best.txtpb; or an export"},
    {"--out", "DIR", Arity::kRequired, kExport, "Files", "Where to write; an earlier export there is replaced"},
    {"--precision", "NAME", Arity::kOne, kExport, "Files", "Of the embeddings: fp32, fp16, or int8 with a scale for each row [fp32]"},
    {"--files", "F", Arity::kMany, kModelCommands, "Files", "Paths, directories or quoted globs; - is standard input"},
    {"--out", "FILE", Arity::kOne, kPredict, "Files", "Where to write: CSV, or by its name .parquet or .jsonl [standard output]"},
    {"--keep", "COLS", Arity::kRepeated, kPredict, "Files", "Input columns to copy before the prediction"},
    {"--keep-exact", "", Arity::kNone, kPredict, "Files", "In CSV, do not guard cells that a spreadsheet would run as formulas"},
    {"--watch", "", Arity::kNone, kServe, "Files", "Swap in each new model that appears at --model"},
    {"--host", "ADDRESS", Arity::kOne, kServe, "Service", "Where to listen. Any but loopback needs --token-file [127.0.0.1]"},
    {"--port", "N", Arity::kOne, kServe, "Service", "0 picks a free one [8080]"},
    {"--name", "NAME", Arity::kOne, kServe, "Service", "The model's, in KServe's routes [model]"},
    {"--token-file", "FILE", Arity::kOne, kServe, "Service", "Holds the bearer token that every route but health then asks for"},
    {"--threads", "N", Arity::kOne, kServe, "Limits", "For connections and small requests, and as many for large ones [all cores]"},
    {"--model-memory", "SIZE", Arity::kOne, kServe, "Limits", "Tables beyond it are read from disk. A swap holds two models [half of what is available]"},
    {"--max-request-bytes", "SIZE", Arity::kOne, kServe, "Limits", "A larger body gets a 413 [16MiB]"},
    {"--queue", "N", Arity::kOne, kServe, "Limits", "Requests that may wait to be scored; more get a 429 [1024]"},
    {"--connections", "N", Arity::kOne, kServe, "Limits", "Open at once; more get a 429 [4096]"},
    {"--timeout", "SECONDS", Arity::kOne, kServe, "Limits", "For a client to send a request, and to take its answer [10]"},
    {"--idle-timeout", "SECONDS", Arity::kOne, kServe, "Limits", "For which a connection may be idle between requests [75]"},
    {"--restart", "", Arity::kNone, kJobCommands, "Job", "Start over; the model in --job-dir stays until the new one is finished"},
    {"--json", "", Arity::kNone, kTrain | kPlan | kTune | kEval | kStatus | kCheckDevice, "Job", "Print the result as JSON"},
    {"--verbosity", "LEVEL", Arity::kOne, kReadingCommands | kGenerate | kExport | kCheckDevice | kServe, "Job", "error, warning, info or debug [info]"},
  };
  // clang-format on
}

Flag FlagOf(const JobFlag& flag) {
  const int scoring = flag.use == JobFlag::Use::kTraining     ? 0
                      : flag.use == JobFlag::Use::kEvaluation ? kEval
                                                              : kModelCommands;
  return {flag.name, flag.value, flag.arity, kJobCommands | scoring, flag.group, flag.help, flag.field};
}

}  // namespace

const std::vector<Flag>& Flags() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all;
    for (const JobFlag& flag : JobFlags()) all.push_back(FlagOf(flag));
    for (Flag& flag : OwnFlags()) all.push_back(std::move(flag));
    return all;
  }();
  return flags;
}

}  // namespace tessera::engine::cli
