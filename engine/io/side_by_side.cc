#include "engine/io/side_by_side.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

#include "engine/io/read_cache.h"

namespace tessera::engine {
namespace {

// For the whole process, which has planned as many connections.
std::atomic<int> spare_threads = ReadCache::kThreads;

bool TakeThread() {
  for (int spare = spare_threads; spare > 0;) {
    if (spare_threads.compare_exchange_weak(spare, spare - 1)) return true;
  }
  return false;
}

}  // namespace

absl::Status AskSideBySide(size_t count, bool in_store, absl::FunctionRef<absl::Status(size_t)> ask) {
  std::vector<absl::Status> answers(count);
  std::atomic<size_t> next = 0;
  // Returns whether there was one.
  const auto ask_next = [&] {
    const size_t index = next++;
    if (index >= count) return false;
    try {
      answers[index] = ask(index);
    } catch (const std::exception& error) {
      answers[index] = FailureOf(error);
    }
    if (!answers[index].ok()) next = count;  // All earlier ones have been begun.
    return true;
  };
  std::vector<std::jthread> helpers;
  do {
    while (in_store && helpers.size() + 1 < count && next + 1 < count && TakeThread()) {
      try {
        helpers.emplace_back([&ask_next] {
          while (ask_next()) {
          }
          ++spare_threads;
        });
      } catch (const std::system_error&) {
        ++spare_threads;
        in_store = false;  // The threads that there are will do.
      }
    }
  } while (ask_next());
  helpers.clear();
  const auto failure = std::ranges::find(answers, false, &absl::Status::ok);
  return failure == answers.end() ? absl::OkStatus() : *failure;
}

}  // namespace tessera::engine
