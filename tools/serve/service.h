// A saved model behind HTTP. docs/serving.md describes it.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/base/reporter.h"
#include "tools/serve/limits.h"

namespace tessera::engine::serve {

struct ServiceOptions {
  std::string model;
  std::string name = "model";
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string token_file;  // Empty without one.
  bool watches = false;
  uint64_t model_memory = 0;  // As ModelOptions::memory_limit.
  Limits limits;
};

// Serves until `reporter` asks it to stop, and then finishes the requests that have begun. `announce` gets
// its URL once it listens.
absl::Status RunService(ServiceOptions options, Reporter& reporter,
                        absl::FunctionRef<absl::Status(const std::string&)> announce);

}  // namespace tessera::engine::serve
