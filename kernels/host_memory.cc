#include "kernels/host_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace tessera {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

size_t HostFootprint(size_t bytes) { return RoundUp(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE))); }

absl::StatusOr<Allocation> AllocateHost(size_t bytes) {
  // The slack is address space only: it lets the start be aligned to a huge page, and then guards both ends.
  const size_t usable = HostFootprint(bytes);
  const size_t alignment = usable >= kHugePage ? kHugePage : HostFootprint(1);
  const size_t mapped = usable + 2 * alignment;
  const auto refused = [bytes] {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the system refused ", bytes, " bytes of memory (", std::generic_category().message(errno),
        "); check `ulimit -v` and vm.overcommit_memory, or make the job smaller"));
  };
  void* base = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) return refused();
  const auto address = reinterpret_cast<uintptr_t>(base);
  char* start = static_cast<char*>(base) + (RoundUp<uintptr_t>(address + 1, alignment) - address);
  Allocation allocation(start, [base, mapped, bytes, usable](void* first) {
    ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(first) + bytes, usable - bytes);
    munmap(base, mapped);
  });
  if (mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) return refused();
  if (alignment == kHugePage) madvise(start, usable, MADV_HUGEPAGE);  // Only a hint.
  ASAN_POISON_MEMORY_REGION(start + bytes, usable - bytes);
  return allocation;
}

}  // namespace tessera
