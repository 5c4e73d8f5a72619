#pragma once

#include <atomic>
#include <string>

#include "engine/base/reporter.h"
#include "engine/spec/public_status.h"
#include "tessera/run.h"

namespace tessera::engine {

// Reports to the caller of the library. The options must outlive it.
class Callbacks final : public Reporter {
 public:
  explicit Callbacks(const RunOptions& options) : options_(options) {}

  void Note(const Remark& note) override {
    if (options_.on_note) options_.on_note({note.text, note.code, FieldsNamedIn(note.text)});
  }
  void Warn(const Remark& warning) override {
    if (options_.on_warning) options_.on_warning({warning.text, warning.code, FieldsNamedIn(warning.text)});
  }
  std::string Reword(const std::string& text) override {
    return options_.reword ? options_.reword(text) : text;
  }
  void Report(const Progress& progress) override {
    if (options_.on_progress) options_.on_progress(progress);
  }
  bool StopRequested() override { return options_.should_stop && options_.should_stop(); }
  void GiveUp(const absl::Status& failure) override {
    if (options_.on_hang && !has_given_up_.exchange(true)) options_.on_hang(ToPublic(failure));
  }

 private:
  const RunOptions& options_;
  std::atomic<bool> has_given_up_ = false;
};

}  // namespace tessera::engine
