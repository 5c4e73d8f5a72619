// Compares a job that is given now with the one in a checkpoint. Nothing here reads a file or infers
// anything, so no change of a default can tell the two apart.
#pragma once

#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "engine/data/text_file.h"
#include "proto/checkpoint.pb.h"

namespace tessera::engine {

// The fields in which `given` asks for another model than the saved one: those that contradict the complete
// job, and those that the job was given before and now lacks. Files, and the job's length, are not compared.
// Without the files' `layout`, the saved columns stand for it.
std::vector<std::string> ChangedSettings(const pb::Manifest& saved, const pb::Job& given,
                                         const Layout* layout = nullptr);

// The fields in which two complete jobs would give other models at the same step.
std::vector<std::string> ModelDifferences(const pb::Job& saved, const pb::Job& other);

// The saved job, with those of the `given` settings that leave the model of each step as it is.
pb::Job ContinuedJob(const pb::Job& saved, const pb::Job& given);
// A warning for each given setting that then has no effect.
std::vector<Remark> IdleSettings(const pb::Job& saved, const pb::Job& given, const Layout& layout);

}  // namespace tessera::engine
