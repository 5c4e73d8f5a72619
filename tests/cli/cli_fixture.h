#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "tests/support/files.h"

namespace tessera::test {

struct Outcome {
  int code = 0;
  std::string out;
  std::string err;
};

// Runs the built program in a scratch directory. Commands are written as for a shell.
class CliTest : public testing::Test {
 protected:
  pid_t Start(const std::string& command) const;
  Outcome Wait(pid_t process) const;
  Outcome Run(const std::string& command) const { return Wait(Start(command)); }
  // Standard output; throws unless the command succeeds.
  std::string Ok(const std::string& command) const;
  nlohmann::json Json(const std::string& command) const {
    return nlohmann::json::parse(Ok(command + " --json"));
  }
  void ExpectFailure(const std::string& command, int code, const std::vector<std::string>& phrases) const;

  // Trains into a new directory, and returns the predictions for `file`.
  std::string TrainAndPredict(const std::string& flags, const std::string& file,
                              const std::string& device = "cpu") const;
  // Skips the test, and returns false, without a GPU.
  static bool RequireGpu();

  // A table with a column of every kind; the label `y` depends on `x`, `color` and `tags`.
  // `best_auc` is that of the model that drew the labels, weighted by `w`.
  static std::string MixedTable(int rows, uint64_t seed, double* best_auc = nullptr);
  // The last column of predict's output.
  static std::vector<double> Predictions(const std::string& csv);
  static void ExpectClose(const std::string& predictions, const std::string& expected, double tolerance);

  Scratch scratch_;
};

}  // namespace tessera::test
