#include "engine/io/object_store.h"

#include <atomic>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"
#include "engine/io/arrow/plugin.h"
#include "engine/io/scratch_file.h"

namespace tessera::engine {
namespace {

std::atomic<bool> has_started_java = false;

}  // namespace

absl::StatusOr<StoreUrl> StoreUrl::Parse(const std::string& url) {
  const size_t colon = url.find("://");
  const size_t slash = std::min(url.find('/', colon + 3), url.size());
  StoreUrl parts{absl::AsciiStrToLower(url.substr(0, colon)), url.substr(colon + 3, slash - colon - 3),
                 absl::StrJoin(absl::StrSplit(url.substr(slash), '/', absl::SkipEmpty()), "/")};
  if (parts.scheme == "s3a") parts.scheme = "s3";  // As Spark spells it.
  if (parts.scheme != "s3" && parts.scheme != "gs" && parts.scheme != "hdfs") {
    return BadJob("%s:// cannot be read or written; give a path, or a URL with s3://, gs:// or hdfs://",
                  parts.scheme);
  }
  if (parts.scheme == "hdfs") return parts;
  if (parts.bucket.find_first_of(":@") != std::string::npos) {
    // Not repeated here, since it may hold a secret.
    return BadJob(
        "a URL has a host or credentials after %s://, where only a bucket may stand. Those go in "
        "environment variables, which docs/stores.md lists",
        parts.scheme);
  }
  if (parts.bucket.empty() || parts.bucket.find_first_of("*?[{") != std::string::npos) {
    return BadJob("%s names no bucket; write %s://BUCKET/PATH", url, parts.scheme);
  }
  return parts;
}

absl::StatusOr<uint64_t> LargestFile(const std::string& path) {
  const std::string scheme = IsUrl(path) ? StoreUrl::Parse(path).value_or(StoreUrl()).scheme : "";
  if (scheme != "s3") return scheme == "gs" ? uint64_t{5} << 40 : UINT64_MAX;
  const char* const given = std::getenv("TESSERA_S3_MAX_PARTS");  // NOLINT(concurrency-mt-unsafe)
  uint32_t parts = 10'000;
  if (given != nullptr && *given != '\0' && (!absl::SimpleAtoi(given, &parts) || parts == 0))
    return BadJob("TESSERA_S3_MAX_PARTS is %s; give a whole number above 0, or unset it", Quote(given));
  return parts * kS3PartBytes;
}

bool HasStartedJava() { return has_started_java; }

absl::StatusOr<std::unique_ptr<ObjectStore>> ConnectToStore(const StoreUrl& url, double patience) {
  TESSERA_RETURN_IF_ERROR(LargestFile(url.Of("")).status());  // Rather than at the first save.
  if (url.scheme == "hdfs") has_started_java = true;
  const auto connect = LoadPlugin<decltype(TesseraConnectToStore)>(kArrowPlugin, "TesseraConnectToStore");
  if (!connect.ok()) return absl::UnimplementedError(connect.status().message());
  absl::StatusOr<std::unique_ptr<ObjectStore>> store;
  const std::string scratch_directory = ScratchFile::DirectoryForCopies("");
  (*connect)(&url, patience, &scratch_directory, &store);
  return store;
}

}  // namespace tessera::engine
