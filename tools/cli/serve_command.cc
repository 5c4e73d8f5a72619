#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/base/text.h"
#include "tools/cli/commands.h"
#include "tools/serve/service.h"

namespace tessera::engine::cli {
namespace {

// These three leave `value` alone unless the flag is given.

absl::Status ReadWholeFlag(const Arguments& arguments, const char* flag, int least, int most, int& value) {
  if (!arguments.Has(flag) ||
      (absl::SimpleAtoi(arguments.Last(flag), &value) && value >= least && value <= most))
    return absl::OkStatus();
  return BadJob("%s: %s is not a whole number from %d to %d", flag, Quote(arguments.Last(flag)), least, most);
}

absl::Status ReadSecondsFlag(const Arguments& arguments, const char* flag, double& value) {
  constexpr double kDay = 86400;
  if (!arguments.Has(flag) || (absl::SimpleAtod(arguments.Last(flag), &value) && value > 0 && value <= kDay))
    return absl::OkStatus();
  return BadJob("%s: %s is not a number of seconds above 0 and up to %g", flag, Quote(arguments.Last(flag)),
                kDay);
}

absl::Status ReadSizeFlag(const Arguments& arguments, const char* flag, uint64_t& value) {
  if (arguments.Has(flag)) value = ParseBytes(arguments.Last(flag)).value_or(0);
  if (!arguments.Has(flag) || value > 0) return absl::OkStatus();
  return BadJob("%s: %s is not a size such as 512MiB", flag, Quote(arguments.Last(flag)));
}

}  // namespace

absl::Status RunServe(const Arguments& arguments, Console& console) {
  serve::ServiceOptions options{.model = arguments.Last("--model"),
                                .token_file = arguments.Last("--token-file"),
                                .watches = arguments.Has("--watch")};
  options.name = arguments.Last("--name", options.name.c_str());
  options.host = arguments.Last("--host", options.host.c_str());
  // As from a variable that is not set, which must not pass for no token.
  for (const char* flag : {"--token-file", "--host", "--name"}) {
    if (arguments.Has(flag) && arguments.Last(flag).empty()) return BadJob("%s needs a value", flag);
  }
  const auto fits_a_url = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; };
  if (!std::ranges::all_of(options.name, fits_a_url))
    return BadJob("--name: %s may have only letters, digits, '-', '_' and '.'", Quote(options.name));

  serve::Limits& limits = options.limits;
  TESSERA_RETURN_IF_ERROR(ReadWholeFlag(arguments, "--port", 0, 65535, options.port));
  TESSERA_RETURN_IF_ERROR(ReadWholeFlag(arguments, "--threads", 1, 1024, limits.threads));
  TESSERA_RETURN_IF_ERROR(ReadWholeFlag(arguments, "--connections", 1, 1000000, limits.connections));
  TESSERA_RETURN_IF_ERROR(ReadWholeFlag(arguments, "--queue", 1, 1000000, limits.queue));
  TESSERA_RETURN_IF_ERROR(ReadSecondsFlag(arguments, "--timeout", limits.seconds));
  TESSERA_RETURN_IF_ERROR(ReadSecondsFlag(arguments, "--idle-timeout", limits.idle_seconds));
  TESSERA_RETURN_IF_ERROR(ReadSizeFlag(arguments, "--model-memory", options.model_memory));
  TESSERA_RETURN_IF_ERROR(ReadSizeFlag(arguments, "--max-request-bytes", limits.request_bytes));
  if (limits.request_bytes > 1 << 30) return BadJob("--max-request-bytes may be at most 1GiB");

  std::signal(SIGPIPE, SIG_IGN);  // A log that nobody reads any more must not end the service.
  return serve::RunService(options, console, [](const std::string& url) {
    return WriteStandardOutput("Listening on " + url + "\n");
  });
}

}  // namespace tessera::engine::cli
