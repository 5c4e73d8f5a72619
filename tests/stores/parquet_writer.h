// Writes Parquet files for tests, with Arrow's own writer in a program of its own.
#pragma once

#include <string>
#include <vector>

namespace tessera::engine::test {

struct ParquetTestColumn {
  std::string name;
  // One of Arrow's, such as int64, uint8, float, double, bool, string, binary or date32; or else
  // timestamp_ms (also _us, _ns), time_us, decimal_9_2, decimal_30_4, list<T>, dictionary<T>, map<T> (from
  // strings), struct<T> (of the fields a and b). write_parquet.cc has them all.
  std::string type;
  // As JSON on one line: [1, null, 3], ["a", "b"], [[1, 2], [], null]. Decimals are strings.
  std::string values;
};

struct ParquetTestOptions {
  int rows_per_group = 1 << 30;
  int repeats = 1;  // Of all the rows.
  std::string compression = "snappy";
  bool dictionary = true;
  int page_bytes = 1 << 20;
  bool like_spark = false;  // Timestamps as INT96, short decimals as integers, and checksums.
  bool deltas = false;      // The delta encoding of integers, in place of a dictionary.
};

// Skips the test, and returns false, in a build without Arrow.
bool RequireArrow();

// Creates the directory if need be. Returns `path`; throws if it cannot be written.
std::string WriteParquet(const std::string& path, const std::vector<ParquetTestColumn>& columns,
                         const ParquetTestOptions& options = {});

}  // namespace tessera::engine::test
