// Once it is preloaded, every folder seems to be on NFS.
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int statfs(const char* path, struct statfs* system) noexcept {
  if (syscall(SYS_statfs, path, system) != 0) return -1;
  system->f_type = NFS_SUPER_MAGIC;
  return 0;
}
