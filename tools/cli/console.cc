#include "tools/cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <map>
#include <new>
#include <system_error>

#include "absl/debugging/failure_signal_handler.h"
#include "absl/debugging/symbolize.h"
#include "absl/strings/ascii.h"
#include "engine/base/printable.h"
#include "engine/base/text.h"
#include "engine/spec/public_status.h"

namespace tessera::engine::cli {
namespace {

std::atomic<int> stop_signal = 0;
std::atomic<int64_t> first_signal_milliseconds = 0;

// A second signal ends the process, unless it comes at once: `timeout` and job schedulers send theirs twice.
void OnStopSignal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1000000;
  int64_t first = 0;
  if (first_signal_milliseconds.compare_exchange_strong(first, milliseconds)) {
    stop_signal = number;
  } else if (milliseconds - first > 1000) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

// Memory may run out on a thread that has nobody to report to.
[[noreturn]] void OnUncaughtException() {
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    std::fputs("error: the system refused memory; lower --threads, or raise `ulimit -v`\n", stderr);
    std::_Exit(static_cast<int>(Status::Code::kDoesNotFit));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  std::abort();
}

constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

void TraceFatalSignals(const char* program) {
  struct sigaction termination{};  // Abseil would take that for a crash too.
  sigaction(SIGTERM, nullptr, &termination);
  absl::InitializeSymbolizer(program);
  absl::InstallFailureSignalHandler({.call_previous_handler = true});
  sigaction(SIGTERM, &termination, nullptr);
  std::set_terminate(OnUncaughtException);
}

void CatchStopSignals() {
  struct sigaction action{};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

int StopSignal() { return stop_signal; }

int ExitCode(const absl::Status& status) {
  // The signal may have gone to another rank.
  if (absl::IsCancelled(status)) return 128 + (StopSignal() != 0 ? StopSignal() : SIGTERM);
  return static_cast<int>(ToPublic(status).code());
}

Console::Console() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

RunOptions Console::Callbacks() {
  return {.on_progress = [this](const Progress& progress) { Report(progress); },
          .on_note = [this](const Notice& note) { Note({note.code, note}); },
          .on_warning = [this](const Notice& warning) { Warn({warning.code, warning}); },
          .should_stop = [this] { return StopRequested(); },
          .on_hang = [this](const Status& failure) { GiveUp(FromPublic(failure)); },
          .reword = WithFlags};
}

absl::Status Console::SetVerbosity(const std::string& level) {
  const std::map<std::string, Level> levels = {
      {"error", kError}, {"warn", kWarning}, {"warning", kWarning}, {"info", kInfo}, {"debug", kDebug}};
  const auto found = levels.find(absl::AsciiStrToLower(level));
  if (found == levels.end()) {
    return BadJob("--verbosity: %s is not one of 'error', 'warning', 'info', 'debug'", Quote(level));
  }
  verbosity_ = found->second;
  return absl::OkStatus();
}

void Console::Print(Level level, std::string_view prefix, std::string_view text) {
  if (level > verbosity_) return;
  std::string line = bar_is_shown_ ? kClearLine : "";
  line.append(prefix).append(Printable(WithFlags(text))) += '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
  bar_is_shown_ = false;
}

void Console::Error(std::string_view text) { Print(kError, "error: ", text); }
void Console::Warn(const Remark& warning) { Print(kWarning, "warning: ", warning.text); }
void Console::Note(const Remark& note) { Print(kInfo, "", note.text); }
std::string Console::Reword(const std::string& text) { return WithFlags(text); }

void Console::GiveUp(const absl::Status& failure) {
  absl::FPrintF(stderr, "%serror: %s\n", is_terminal_ ? kClearLine : "",
                Printable(WithFlags(std::string(failure.message()))));
  std::_Exit(ExitCode(failure));
}

void Console::Report(const Progress& progress) {
  if (verbosity_ < kInfo) return;
  const double fraction = std::clamp(progress.fraction, 0.0, 1.0);
  const std::string text = absl::StrFormat(
      "%3.0f%%  step %s  loss %.4g  %s rows/s  %s%s", 100 * fraction, FormatCount(progress.step),
      progress.loss, FormatCount(static_cast<uint64_t>(progress.rows_per_second)),
      FormatBytes(progress.resident_bytes),
      progress.is_last ? "" : absl::StrFormat("  %s left", FormatDuration(progress.seconds_left)));
  constexpr double kSecondsPerLine = 5;
  if (is_terminal_) {
    constexpr size_t kWidth = 10;  // With the text, within 80 columns.
    std::string bar(static_cast<size_t>(fraction * kWidth), '#');
    bar.resize(kWidth, '.');
    absl::FPrintF(stderr, "%s[%s] %s%s", kClearLine, bar, text, progress.is_last ? "\n" : "");
    bar_is_shown_ = !progress.is_last;
  } else if (progress.is_last || verbosity_ == kDebug ||
             progress.seconds >= last_line_seconds_ + kSecondsPerLine) {
    last_line_seconds_ = progress.seconds;
    Print(kInfo, "", text);
  }
}

absl::Status WriteStandardOutput(std::string_view bytes) {
  std::string shown;
  if (isatty(STDOUT_FILENO) != 0) bytes = shown = Printable(bytes);
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  return RunFailure("cannot write to standard output: %s", std::generic_category().message(errno));
}

}  // namespace tessera::engine::cli
