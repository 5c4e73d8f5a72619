#include "tests/tune/tune_fixture.h"

#include <algorithm>
#include <filesystem>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/stopwatch.h"

namespace tessera::engine::test {

void TuneTest::SetUp() {
  scratch_.Write("train.csv", MixedTable(1000, 1));
  scratch_.Write("test.csv", MixedTable(300, 2));
}

void TuneTest::Configure(const std::string& settings, const std::vector<std::string>& parameters) const {
  scratch_.Write("c.yaml",
                 absl::StrFormat("trainingInput:\n  hyperparameters: {params: [\n    {%s}],\n    %s}\n",
                                 absl::StrJoin(parameters, "},\n    {"), settings));
}

void TuneTest::ConfigureGrid(const std::string& name, const std::string& values,
                             const std::string& settings) const {
  Configure("algorithm: GRID_SEARCH, maxTrials: 9, " + settings,
            {absl::StrFormat("parameterName: %s, type: CATEGORICAL, categoricalValues: [%s]", name, values)});
}

std::string TuneTest::Wrapper(const std::string& script) const {
  scratch_.Write("wrapper.sh", script + "\nexec \"$@\"\n");
  return " --launcher 'sh wrapper.sh' ";
}

nlohmann::json TuneTest::Summary(const std::string& directory) const {
  return nlohmann::json::parse(scratch_.Read(directory + "/summary.json"));
}

std::vector<std::string> TuneTest::Statuses() const {
  const nlohmann::json summary = Summary();
  std::vector<std::string> statuses;
  for (const nlohmann::json& trial : summary["trials"]) statuses.push_back(trial["status"]);
  return statuses;
}

bool TuneTest::HasModel(const std::string& directory) const {
  return std::ranges::any_of(scratch_.List(directory),
                             [](const std::string& name) { return name.starts_with("model"); });
}

void TuneTest::Await(const std::function<bool()>& condition) {
  for (const Stopwatch watch; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (watch.seconds() > 300) throw std::runtime_error("what the test waits for has not come");
  }
}

std::vector<pid_t> TuneTest::Processes() const {
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::error_code error;
    pid_t process = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &process) &&
        std::filesystem::equivalent(entry.path() / "cwd", scratch_.Path(""), error)) {
      found.push_back(process);
    }
  }
  return found;
}

pid_t TuneTest::AwaitTrial(int number) const {
  const std::string path = absl::StrFormat("search/trials/%04d/heartbeats/rank0.json", number);
  nlohmann::json beat;
  Await([&] {
    if (scratch_.Has(path)) beat = nlohmann::json::parse(scratch_.Read(path), nullptr, false);
    return beat.is_object() && beat["step"] > 0;
  });
  return beat["pid"];
}

int TuneTest::MostAtOnce(const nlohmann::json& summary) {
  int most = 0;
  for (const nlohmann::json& trial : summary["trials"]) {
    int running = 0;
    for (const nlohmann::json& other : summary["trials"])
      running += static_cast<int>(other["started"] <= trial["started"] && trial["started"] < other["ended"]);
    most = std::max(most, running);
  }
  return most;
}

}  // namespace tessera::engine::test
