#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {

// Searches in the directory "search", with the file c.yaml.
class TuneTest : public CliTest {
 protected:
  void SetUp() override;

  // Each of `parameters` is the inside of a YAML mapping, and `settings` are further keys of hyperparameters.
  void Configure(const std::string& settings, const std::vector<std::string>& parameters) const;
  // Tries the values in their order.
  void ConfigureGrid(const std::string& name, const std::string& values,
                     const std::string& settings = "") const;
  // Writes wrapper.sh, which runs `script` and then the trial; $2 is the command and $3 the job file. Returns
  // the flag that makes it the launcher.
  std::string Wrapper(const std::string& script) const;

  nlohmann::json Summary(const std::string& directory = "search") const;
  std::vector<std::string> Statuses() const;
  bool HasModel(const std::string& directory) const;
  // Throws if it does not come to hold within minutes.
  static void Await(const std::function<bool()>& condition);
  // The live processes that work in the scratch directory.
  std::vector<pid_t> Processes() const;
  // Of the first rank of trial `number`, once that trains.
  pid_t AwaitTrial(int number) const;
  // The most trials that trained at once.
  static int MostAtOnce(const nlohmann::json& summary);

  const std::string data_ = " --train-files train.csv --eval-files test.csv --label y --device cpu ";
  const std::string tune_ = "tune --config c.yaml --job-dir search" + data_;
};

}  // namespace tessera::engine::test
