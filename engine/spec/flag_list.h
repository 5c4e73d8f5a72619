// The flags that set a job. The C API and Python know them as keywords: --job-dir is job_dir.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/spec/field_options.h"

namespace tessera::engine {

enum class Arity : uint8_t {
  kNone,
  kOne,       // Another value is refused.
  kRequired,  // The same, and it must be given.
  kRepeated,  // One each time the flag is given.
  kMany,      // Any number each time.
};

struct JobFlag {
  // Each includes those before it.
  enum class Use : uint8_t { kTraining, kEvaluation, kScoring };

  std::string name;
  std::string value;
  Arity arity;
  Use use;
  std::string group;
  std::string help;
  const JobField* field = nullptr;  // The one that it sets as it is, if there is one.
};

// Those that job.proto declares, and those that stand for no one field.
const std::vector<JobFlag>& JobFlags();

std::string KeywordOf(const std::string& flag);

// What was given, by the flags' names.
struct FlagValues {
  std::map<std::string, std::vector<std::string>> given;
  bool are_keywords = false;

  // For messages.
  std::string NameOf(const std::string& flag) const { return are_keywords ? KeywordOf(flag) : flag; }
  bool Has(const std::string& flag) const { return given.contains(flag); }
  std::vector<std::string> All(const std::string& flag) const {
    return Has(flag) ? given.at(flag) : std::vector<std::string>();
  }
  std::string Last(const std::string& flag, const char* otherwise = "") const {
    return Has(flag) ? given.at(flag).back() : otherwise;
  }
  // All values, split at commas.
  std::vector<std::string> List(const std::string& flag) const;
};

}  // namespace tessera::engine
