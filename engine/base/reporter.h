#pragma once

#include <string>

#include "absl/status/status.h"
#include "tessera/progress.h"

namespace tessera::engine {

// A note or a warning. docs/library.md lists the codes, and engine/spec/messages.h says how to name a
// setting.
struct Remark {
  std::string code;
  std::string text;
};

// How a job talks to whoever runs it; the engine itself never prints or exits.
class Reporter {
 public:
  virtual ~Reporter() = default;

  // ---- From the thread that runs the job ----

  virtual void Note(const Remark& /*note*/) {}
  virtual void Warn(const Remark& /*warning*/) {}
  virtual void Report(const Progress& /*progress*/) {}
  // A message as it is to be stored, in the terms of whoever runs the job.
  virtual std::string Reword(const std::string& text) { return text; }

  // ---- From any thread ----

  // Asked between steps. Training then ends early, and saves what it has.
  virtual bool StopRequested() { return false; }
  // The job has failed, and one of its threads hangs, so it may never return. Only ending the process helps.
  virtual void GiveUp(const absl::Status& /*failure*/) {}
};

}  // namespace tessera::engine
