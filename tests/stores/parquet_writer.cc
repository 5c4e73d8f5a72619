#include "tests/stores/parquet_writer.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include "engine/io/arrow/plugin.h"

namespace tessera::engine::test {

bool RequireArrow() {
  const absl::Status plugin = LoadPluginSymbol(kArrowPlugin, "TesseraOpenParquet").status();
  if (!plugin.ok()) [&] { GTEST_SKIP() << plugin.message(); }();
  return plugin.ok();
}

std::string WriteParquet(const std::string& path, const std::vector<ParquetTestColumn>& columns,
                         const ParquetTestOptions& options) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::string input = absl::StrFormat("%s\n%d %d %s %d %d %d %d\n", path, options.rows_per_group,
                                      options.repeats, options.compression, options.dictionary,
                                      options.page_bytes, options.like_spark, options.deltas);
  for (const ParquetTestColumn& column : columns) {
    absl::StrAppendFormat(&input, "%s\n%s\n%s\n", column.name, column.type, column.values);
  }
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("write_parquet");
  FILE* const pipe = popen(("'" + program + "'").c_str(), "we");  // NOLINT(bugprone-command-processor)
  if (pipe == nullptr) throw std::runtime_error("cannot start " + program);
  const bool is_sent = fwrite(input.data(), 1, input.size(), pipe) == input.size();
  if (pclose(pipe) != 0 || !is_sent) throw std::runtime_error("cannot write " + path);
  return path;
}

}  // namespace tessera::engine::test
