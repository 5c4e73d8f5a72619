#include <exception>
#include <new>

#include "tools/cli/commands.h"
#include "tools/cli/console.h"

namespace tessera::cli {
namespace {

int ExitCode(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
      return 2;
    case absl::StatusCode::kDataLoss:
      return 3;
    case absl::StatusCode::kResourceExhausted:
      return 4;
    case absl::StatusCode::kCancelled:
      return 128 + StopSignal();
    default:
      return 1;
  }
}

absl::Status Run(int argc, const char* const* argv, Console& console) try {
  StandardOutput output;
  TESSERA_ASSIGN_OR_RETURN(const Arguments arguments, ParseArguments(argc, argv));
  if (!arguments.help.empty()) return output.Append(arguments.help);
  TESSERA_RETURN_IF_ERROR(console.SetVerbosity(arguments.Last("--verbosity", "info")));
  if (arguments.command != kPlan && arguments.command != kInit) CatchStopSignals();
  return RunCommand(arguments, LocalFileSystem(), output, console);
} catch (const std::bad_alloc&) {
  return DoesNotFit("the system refused memory; check `ulimit -v`");
} catch (const std::exception& error) {
  return RunFailure("%s", error.what());
}

}  // namespace
}  // namespace tessera::cli

int main(int argc, char** argv) {
  tessera::cli::Console console;
  const absl::Status status = tessera::cli::Run(argc, argv, console);
  if (!status.ok()) console.Error(std::string(status.message()));
  return tessera::cli::ExitCode(status);
}
