#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace tessera::engine::test {

struct Outcome {
  int code = 0;
  std::string out;
  std::string err;
};

struct Command {
  // NOLINTBEGIN(google-explicit-constructor): most commands are only arguments.
  Command(std::string flags, std::string before = "")
      : arguments(std::move(flags)), launcher(std::move(before)) {}
  Command(const char* flags) : arguments(flags) {}
  // NOLINTEND(google-explicit-constructor)
  // A command line that starts with another program.
  static Command Other(const std::string& line) {
    Command command(line);
    command.is_tessera = false;
    return command;
  }

  std::string arguments;
  std::string launcher;
  bool is_tessera = true;
};

// Runs the built program in a scratch directory. Commands are written as for a shell.
class CliTest : public testing::Test {
 protected:
  pid_t Start(const Command& command) const;
  Outcome Wait(pid_t process) const;
  Outcome Run(const Command& command) const { return Wait(Start(command)); }
  // Standard output; throws unless the command succeeds.
  std::string Ok(const Command& command) const;
  nlohmann::json Json(const Command& command) const {
    return nlohmann::json::parse(Ok({command.arguments + " --json", command.launcher}));
  }
  void ExpectFailure(const Command& command, int code, const std::vector<std::string>& phrases) const;
  // The MiB of host memory that `tessera plan` asks for when it has too little. It includes the program's
  // own size, which a sanitizer multiplies, so a tight limit is counted from here.
  int SuggestedHostMib(const std::string& flags) const;

  // Trains into a new directory, and returns the predictions for `file`.
  std::string TrainAndPredict(const std::string& flags, const std::string& file,
                              const std::string& device = "cpu") const;
  // Of a file in the project, and, quoted for a shell, of a program that was built.
  static std::string SourcePath(const std::string& name);
  static std::string Program(const std::string& name);
  // The script that starts MPI jobs.
  static std::string Launcher();
  // Skips the test, and returns false, where that cannot work.
  bool RequireLauncher() const;

  // A table with a column of every kind; the label `y` depends on `x`, `color` and `tags`.
  // `best_auc` is that of the model that drew the labels, weighted by `w`.
  static std::string MixedTable(int rows, uint64_t seed, double* best_auc = nullptr);
  // The last column of predict's output.
  static std::vector<double> Predictions(const std::string& csv);
  static void ExpectClose(const std::string& predictions, const std::string& expected, double tolerance);

  Scratch scratch_;
};

}  // namespace tessera::engine::test
