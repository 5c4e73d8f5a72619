#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "engine/base/reporter.h"

namespace tessera::engine {

// Passes everything on, and keeps the warnings for the summary and the report: each once, and only so many,
// since a stream may train for ever.
class WarningLog final : public Reporter {
 public:
  // `reporter` must outlive it.
  explicit WarningLog(Reporter& reporter) : reporter_(reporter) {}

  const std::vector<std::string>& warnings() const { return warnings_; }

  // Keeps those of an earlier run, which have been shown.
  void Recall(const std::vector<std::string>& earlier) {
    for (const std::string& text : earlier) Keep(text);
  }

  void Note(const Remark& note) override { reporter_.Note(note); }
  void Warn(const Remark& warning) override {
    Keep(Reword(warning.text));
    reporter_.Warn(warning);
  }
  std::string Reword(const std::string& text) override { return reporter_.Reword(text); }
  void Report(const Progress& progress) override { reporter_.Report(progress); }
  bool StopRequested() override { return reporter_.StopRequested(); }
  void GiveUp(const absl::Status& failure) override { reporter_.GiveUp(failure); }

 private:
  void Keep(const std::string& text) {
    constexpr size_t kMost = 1000;
    if (warnings_.size() < kMost && std::ranges::count(warnings_, text) == 0) warnings_.push_back(text);
  }

  Reporter& reporter_;
  std::vector<std::string> warnings_;
};

}  // namespace tessera::engine
