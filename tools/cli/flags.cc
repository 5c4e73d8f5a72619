#include "tools/cli/flags.h"

#include <map>

namespace tessera::engine::cli {
namespace {

// Those that are no one field of the job.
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
    {"--model", "DIR", Arity::kRequired, kModelCommands | kExport, "Files", "A job directory; one of its manifests, such as DIR/model-best.txtpb; or an export"},
    {"--out", "DIR", Arity::kRequired, kExport, "Files", "Where to write; an earlier export there is replaced"},
    {"--precision", "NAME", Arity::kOne, kExport, "Files", "Of the embeddings: fp32, fp16, or int8 with a scale for each row [fp32]"},
    {"--files", "F", Arity::kMany, kModelCommands, "Files", "Paths, directories or quoted globs; - is standard input"},
    {"--out", "FILE", Arity::kOne, kPredict, "Files", "Where to write: CSV, or by its name .parquet or .jsonl [standard output]"},
    {"--keep", "COLS", Arity::kRepeated, kPredict, "Files", "Input columns to copy before the prediction"},
    {"--keep-exact", "", Arity::kNone, kPredict, "Files", "In CSV, do not guard cells that a spreadsheet would run as formulas"},
    {"--numeric", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Names or globs, separated by commas. Other columns are inferred"},
    {"--categorical", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of one category each"},
    {"--multi", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of several categories each"},
    {"--ip", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of IPv4 or IPv6 addresses"},
    {"--time", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of dates or times"},
    {"--vector", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of so many numbers each"},
    {"--text", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of free text"},
    {"--weighted", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns of categories with weights, such as a:0.5 b:1"},
    {"--ignore", "COLS", Arity::kRepeated, kJobCommands, "Columns", "Columns to leave out"},
    {"--exact", "COLS", Arity::kRepeated, kJobCommands, "Features", "Columns or crosses whose values each get a row of their own"},
    {"--shared-table", "COLS", Arity::kRepeated, kJobCommands, "Features", "Columns that look their values up in one table; give it once for each table"},
    {"--cross", "a:b", Arity::kRepeated, kJobCommands, "Features", "Learn the combinations of these columns"},
    {"--extrapolate", "COLS", Arity::kRepeated, kJobCommands, "Features", "Numbers, or the label, that may leave the range that was trained on"},
    {"--restart", "", Arity::kNone, kJobCommands, "Job", "Start over; the model in --job-dir stays until the new one is finished"},
    {"--set", "PATH=VALUE", Arity::kRepeated, kReadingCommands, "Job", "Any job field, such as model.loss=SQUARED or columns.age.bins=8"},
    {"--json", "", Arity::kNone, kTrain | kPlan | kTune | kEval | kStatus | kCheckDevice, "Job", "Print the result as JSON"},
    {"--verbosity", "LEVEL", Arity::kOne, kReadingCommands | kGenerate | kExport | kCheckDevice, "Job", "error, warning, info or debug [info]"},
  };
  // clang-format on
}

Flag FlagOf(const JobField& field) {
  const std::map<std::string, std::string> groups = {
      {"input", "Files"},     {"label", "Columns"},     {"features", "Features"}, {"model", "Model"},
      {"precision", "Model"}, {"training", "Training"}, {"machine", "Machine"}};
  const auto group = groups.find(field.path.substr(0, field.path.find('.')));
  const pb::Flag& declared = *field.Flag();
  const Arity arity = !declared.has_value()                           ? Arity::kNone
                      : declared.values() == pb::Flag::ONE            ? Arity::kOne
                      : declared.values() == pb::Flag::MANY_EACH_TIME ? Arity::kMany
                                                                      : Arity::kRepeated;
  const int scoring = !field.Has(pb::FOR_SCORING) ? 0 : declared.needs_labels() ? kEval : kModelCommands;
  const std::string usual =
      declared.has_usual() || arity == Arity::kNone ? declared.usual() : DefaultOf(*field.descriptor);
  return {declared.name(),
          declared.value(),
          arity,
          kJobCommands | scoring,
          group == groups.end() ? "Job" : group->second,
          declared.help() + (usual.empty() ? "" : " [" + usual + "]"),
          &field};
}

}  // namespace

const std::vector<Flag>& Flags() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all;
    for (const JobField* field : JobFields()) {
      if (field->Flag() != nullptr) all.push_back(FlagOf(*field));
    }
    for (Flag& flag : OwnFlags()) all.push_back(std::move(flag));
    return all;
  }();
  return flags;
}

}  // namespace tessera::engine::cli
