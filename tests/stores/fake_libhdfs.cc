// Stands in for Hadoop's libhdfs, and for the JVM, over the folder of a FakeStore, whose script it goes by.
// As the real one does, it tells a missing path from a fault only by errno.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <regex>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming, concurrency-mt-unsafe): the names are Hadoop's.
namespace {

constexpr const char* kNameNode = "hdfs://bucket:8020";

struct Info {
  int kind;
  char* name;
  time_t modified;
  int64_t size;
  int16_t replication;
  int64_t block_size;
  const char* owner;
  const char* group;
  int16_t permissions;
  time_t accessed;
};

struct File {
  std::string path;
  int descriptor;
};

std::string Own(const std::string& name) { return std::getenv("FAKE_HDFS") + ("/" + name); }
std::string Local(const std::string& path) { return Own("objects" + path); }

// Logs a request, and returns the fault that it is to meet, if any.
std::string Note(const std::string& line) {
  static std::mutex mutex;
  static auto& counts = *new std::map<std::string, int>();
  const std::lock_guard lock(mutex);
  const nlohmann::json script = nlohmann::json::parse(std::ifstream(Own("script")));
  std::ofstream(Own("requests"), std::ios::app) << line + "\n";
  if (!script.contains("fault") || !std::regex_search(line, std::regex(script.value("match", "")))) return "";
  const int number = counts[script.dump()]++ - script.value("first", 0);
  return number >= 0 && number < script.value("count", INT32_MAX) ? script["fault"] : "";
}

// `work` returns a negative number, and sets errno, if it fails.
template <typename Work>
int Request(const char* operation, const std::string& path, Work work) {
  const std::string fault = Note(operation + (" " + path));
  const int result = fault.empty() || fault == "cut" ? static_cast<int>(work()) : -1;
  if (fault.empty()) {
    if (result < 0 && errno == ENOTDIR) errno = EACCES;
    return result;
  }
  constexpr int kJavaException = 255;
  errno = fault == "403" ? EACCES : kJavaException;
  return -1;
}

Info* Describe(const std::vector<std::string>& paths, int& count) {
  auto* const infos = new Info[paths.size()];
  count = 0;
  for (const std::string& path : paths) {
    struct stat status{};
    if (stat(Local(path).c_str(), &status) != 0) continue;
    infos[count++] = {S_ISDIR(status.st_mode) ? 'D' : 'F',
                      strdup((kNameNode + path).c_str()),
                      status.st_mtime,
                      status.st_size,
                      1,
                      1 << 27,
                      "owner",
                      "group",
                      0755,
                      0};
  }
  if (count > 0) return infos;
  delete[] infos;
  return nullptr;
}

int token;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* hdfsNewBuilder() { return &token; }
void hdfsBuilderSetNameNode() {}
void hdfsBuilderSetNameNodePort() {}
void hdfsBuilderSetUserName() {}
void hdfsBuilderSetKerbTicketCachePath() {}
void hdfsBuilderSetForceNewInstance() {}
int hdfsBuilderConfSetStr() { return 0; }
int hdfsDisconnect() { return 0; }
int hdfsFlush() { return 0; }
// Arrow insists on these, and Tessera has no use for them.
void hdfsCreateDirectory() { std::abort(); }
void hdfsGetCapacity() { std::abort(); }
void hdfsGetUsed() { std::abort(); }
void hdfsChown() { std::abort(); }
void hdfsChmod() { std::abort(); }
void hdfsSeek() { std::abort(); }
void hdfsTell() { std::abort(); }

void* hdfsBuilderConnect() {
  const char* const options = std::getenv("LIBHDFS_OPTS");
  std::ofstream(Own("java_options")) << (options != nullptr ? options : "");
  if (options == nullptr || std::strstr(options, "-Xrs") == nullptr)
    std::signal(SIGTERM, [](int number) { _exit(128 + number); });  // As the JVM does.
  return &token;
}

char* hdfsGetWorkingDirectory(void* /*system*/, char* buffer, size_t size) {
  std::snprintf(buffer, size, "%s/user/owner", kNameNode);
  return buffer;
}

int hdfsExists(void* /*system*/, const char* path) {
  return Request("stat", path, [&] { return access(Local(path).c_str(), F_OK); });
}

Info* hdfsGetPathInfo(void* system, const char* path) {
  int count = 0;
  return hdfsExists(system, path) == 0 ? Describe({path}, count) : nullptr;
}

Info* hdfsListDirectory(void* /*system*/, const char* path, int* count) {
  if (Request("list", path, [&] { return access(Local(path).c_str(), F_OK); }) < 0) return nullptr;
  if (!std::filesystem::is_directory(Local(path))) return Describe({path}, *count);
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(Local(path)))
    paths.push_back(path / entry.path().filename());
  Info* const infos = Describe(paths, *count);
  errno = 0;
  return infos;
}

void hdfsFreeFileInfo(Info* infos, int count) {
  std::for_each_n(infos, count, [](const Info& info) { std::free(info.name); });
  delete[] infos;
}

int hdfsDelete(void* /*system*/, const char* path) {
  return Request("delete", path, [&] {
    const int result = unlink(Local(path).c_str());
    errno = EIO;
    return result;
  });
}

// It replaces nothing.
int hdfsRename(void* /*system*/, const char* from, const char* to) {
  return Request("rename", to, [&] {
    const int result =
        std::filesystem::exists(Local(to)) ? -1 : rename(Local(from).c_str(), Local(to).c_str());
    errno = EIO;
    return result;
  });
}

File* hdfsOpenFile(void* /*system*/, const char* path, int flags) {
  const int descriptor = Request(flags == O_RDONLY ? "open" : "create", path, [&] {
    if (flags == O_RDONLY) return open(Local(path).c_str(), O_RDONLY | O_CLOEXEC);
    std::filesystem::create_directories(std::filesystem::path(Local(path)).parent_path());
    return creat(Local(path).c_str(), 0644);
  });
  return descriptor < 0 ? nullptr : new File{path, descriptor};
}

int hdfsCloseFile(void* /*system*/, File* file) {
  const bool is_written = (fcntl(file->descriptor, F_GETFL) & O_WRONLY) != 0;
  const int result = is_written ? Request("close", file->path, [] { return 0; }) : 0;
  const int error = errno;
  close(file->descriptor);
  delete file;
  errno = error;
  return result;
}

int hdfsRead(void* /*system*/, File* file, void* buffer, int size) {
  return Request("read", file->path, [&] { return read(file->descriptor, buffer, size); });
}

int hdfsPread(void* /*system*/, File* file, int64_t offset, void* buffer, int size) {
  return Request("read", file->path, [&] { return pread(file->descriptor, buffer, size, offset); });
}

int hdfsWrite(void* /*system*/, File* file, const void* buffer, int size) {
  return Request("write", file->path, [&] { return write(file->descriptor, buffer, size); });
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, concurrency-mt-unsafe)
