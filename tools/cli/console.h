// The process's standard streams and signals.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/reporter.h"
#include "tessera/run.h"

namespace tessera::engine::cli {

// From here on, a crash prints its stack.
void TraceFatalSignals(const char* program);

// From here on, the first SIGINT or SIGTERM only asks the job to stop.
void CatchStopSignals();
// The signal that did, or 0.
int StopSignal();

int ExitCode(const absl::Status& status);

// Reports on standard error: a bar on a terminal, plain lines otherwise.
class Console final : public Reporter {
 public:
  Console();

  absl::Status SetVerbosity(const std::string& level);
  void Error(std::string_view text);
  // For the library. The console must outlive them.
  RunOptions Callbacks();

  void Note(const Remark& note) override;
  void Warn(const Remark& warning) override;
  std::string Reword(const std::string& text) override;
  void Report(const Progress& progress) override;
  bool StopRequested() override { return StopSignal() != 0; }
  [[noreturn]] void GiveUp(const absl::Status& failure) override;

 private:
  enum Level : uint8_t { kError, kWarning, kInfo, kDebug };

  void Print(Level level, std::string_view prefix, std::string_view text);

  Level verbosity_ = kInfo;
  bool is_terminal_;
  bool bar_is_shown_ = false;
  double last_line_seconds_ = 0;
};

// Results go here. Unlike printf, it notices a full disk. A terminal gets no control characters.
absl::Status WriteStandardOutput(std::string_view bytes);

}  // namespace tessera::engine::cli
