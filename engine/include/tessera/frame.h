// Tables of typed columns, as pandas, Polars, DuckDB and Apache Arrow hold them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tessera/job.h"
#include "tessera/status.h"

struct ArrowArrayStream;  // Of Arrow's C stream interface.

namespace tessera {

// Rows that count exactly as a Parquet file of them would. Copies share the rows, and many threads may read
// them.
//
// Both ways to make one take over the stream, even if they fail, and read it to its end on the calling
// thread.
class TESSERA_EXPORT Frame {
 public:
  // Keeps the stream's batches, without copying them. They must not change meanwhile, and count against no
  // job's memory.
  static StatusOr<Frame> Hold(ArrowArrayStream* stream);
  // Keeps one batch at a time, and copies its values to a temporary file, where `job` would put the copy of
  // a pipe. So the stream may be larger than memory.
  static StatusOr<Frame> Spool(ArrowArrayStream* stream, const Job& job = {});

  int64_t rows() const;

 private:
  friend struct Internals;
  struct State;
  explicit Frame(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace tessera
