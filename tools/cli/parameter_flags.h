// A search's parameters, as flags laid over the command line's.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "proto/tune.pb.h"
#include "tools/cli/arguments.h"

namespace tessera::engine::cli {

class ParameterFlags {
 public:
  // Checks that each parameter names a flag or a job field that takes its values. `file` is what the job file
  // says, and `source` names the search space in errors.
  static absl::StatusOr<ParameterFlags> Create(const Arguments& arguments, const pb::Job& file,
                                               const pb::SearchSpace& space, const std::string& source,
                                               Reporter& reporter);

  // With a value for each parameter, or with none at all.
  absl::StatusOr<pb::Job> JobWith(std::span<const std::string> values) const;

 private:
  struct Target {
    const Flag* flag = nullptr;  // Without one, it goes through --set.
    std::string field;           // Empty for a flag that sets no one field.
  };

  ParameterFlags(Arguments arguments, pb::Job file)
      : arguments_(std::move(arguments)), file_(std::move(file)) {}
  static absl::StatusOr<Target> FindTarget(const std::string& name);
  static absl::Status Assign(const Target& target, const std::string& value, Arguments& arguments);
  absl::Status Add(const pb::Parameter& parameter, Reporter& reporter);

  Arguments arguments_;  // Without the flags that parameters replace.
  pb::Job file_;
  std::vector<Target> targets_;
};

}  // namespace tessera::engine::cli
