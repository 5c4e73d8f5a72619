// Columns that look their values up in one table.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/reporter.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// A column without a type will be read as categories if it names a table.
bool SharesTable(const pb::Column& column);

// A setting of the table that one of its columns gives becomes that of those that give none. The columns are
// expanded. Returns a warning for each table that only one of them names.
std::vector<Remark> SpreadSharedSettings(pb::Job& job);

// The columns of each shared table must agree on all of its settings.
absl::Status CheckSharedTables(const pb::Job& job);

}  // namespace tessera::engine
