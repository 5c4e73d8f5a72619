#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "engine/io/file_system.h"

namespace tessera::engine {

// A job's numbers over its steps: as JSON Lines, as TensorBoard's events, and thinned out in memory for the
// report. A job does not fail for their sake, so after a warning they only stop growing.
class MetricsLog {
 public:
  using Values = std::vector<std::pair<std::string, double>>;
  struct Point {
    int64_t step;
    double value;
  };
  using Curve = std::vector<Point>;

  explicit MetricsLog(Reporter& reporter) : reporter_(reporter) {}

  // Until then it writes nothing. Keeps what was logged up to `last_step` in the directory `earlier`.
  void Open(FileSystem& file_system, const std::string& job_directory, const std::string& earlier,
            int64_t last_step);
  // Removes a log's files, and no others.
  static absl::Status Remove(FileSystem& file_system, const std::string& job_directory);
  void Add(int64_t step, const Values& values);
  // Empty for a name that was never logged.
  Curve CurveOf(const std::string& name) const;

 private:
  struct Thinned {
    Curve points;
    Point last{-1, 0};
    int64_t count = 0;
    int64_t stride = 1;
  };

  absl::Status Rewrite(FileSystem& file_system, const std::string& job_directory, const std::string& earlier,
                       int64_t last_step);
  absl::Status Replay(const ReadableFile& file, int64_t last_step);
  absl::Status Write(int64_t step, double time, const Values& values);
  void GiveUpUnless(const absl::Status& status);

  Reporter& reporter_;
  std::unique_ptr<WritableFile> lines_;
  std::unique_ptr<WritableFile> events_;
  std::map<std::string, Thinned> curves_;
};

}  // namespace tessera::engine
