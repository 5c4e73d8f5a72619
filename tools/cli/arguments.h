#pragma once

#include <string>

#include "engine/base/status.h"
#include "tools/cli/flags.h"

namespace tessera::engine::cli {

// A parsed command line. Flags go by their names in Flags().
struct Arguments : FlagValues {
  std::string help;  // If not empty, print this and do nothing else.
  Command command = kTrain;
};

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv);

}  // namespace tessera::engine::cli
