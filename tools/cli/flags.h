// The commands and their flags, as data.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/spec/flag_list.h"

namespace tessera::engine::cli {

enum Command : uint16_t {
  kTrain = 1,
  kPlan = 2,
  kInit = 4,
  kEval = 8,
  kPredict = 16,
  kGenerate = 32,
  kStatus = 64,
  kExport = 128,
  kTune = 256,
  kCheckDevice = 512,
  kServe = 1024
};
inline constexpr int kJobCommands = kTrain | kPlan | kInit | kTune;
inline constexpr int kModelCommands = kEval | kPredict;
inline constexpr int kReadingCommands = kJobCommands | kModelCommands;

struct CommandInfo {
  Command command;
  const char* name;
  const char* help;
};

inline constexpr std::array<CommandInfo, 11> kCommands = {{
    {kTrain, "train", "Train and evaluate a model in --job-dir, or resume the job that is there"},
    {kPlan, "plan", "Print the tables and the memory that train would need; write nothing"},
    {kInit, "init", "Print the whole job file that the flags and the data imply"},
    {kTune, "tune", "Search flags and job fields for the best model, or resume the search in --job-dir"},
    {kEval, "eval", "Print the metrics of a saved model"},
    {kPredict, "predict", "Write a saved model's prediction for each row, as CSV"},
    {kServe, "serve", "Score requests over HTTP with a saved model, as JSON or by KServe's v2 protocol"},
    {kExport, "export", "Write a saved model without its optimizer state, as safetensors"},
    {kStatus, "status", "Print a job's progress, or how it ended"},
    {kGenerate, "generate", "Write synthetic data, and print the best AUC that it allows"},
    {kCheckDevice, "check-device", "Check that the GPUs of this host compute what the CPU does"},
}};

struct Flag {
  bool takes_one_value() const { return arity == Arity::kOne || arity == Arity::kRequired; }

  std::string name;  // Without dashes, it is positional.
  std::string value;
  Arity arity;
  int commands;
  std::string group;
  std::string help;
  const JobField* field = nullptr;  // The one that it sets as it is, if there is one.
};

// Those that set the job, and the command line's own.
const std::vector<Flag>& Flags();

}  // namespace tessera::engine::cli
