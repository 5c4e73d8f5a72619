// What a job's fields mean, apart from any data.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "proto/job.pb.h"

namespace tessera::engine {

enum class Part : uint8_t { kWide, kEmbedding, kDense };
inline constexpr std::array kParts = {Part::kWide, Part::kEmbedding, Part::kDense};

const char* PartName(Part part);
bool HasPart(const pb::Model& model, Part part);
pb::Optimizer& OwnOptimizer(pb::Training& training, Part part);
const pb::Optimizer& OwnOptimizer(const pb::Training& training, Part part);
// The part's own fields over the shared ones, with a learning rate.
pb::Optimizer OptimizerOf(const pb::Training& training, Part part);

std::vector<int> HiddenLayers(const pb::Model& model);
inline pb::IpEncoding IpEncodingOf(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  return column.has_ip_encoding() ? column.ip_encoding() : defaults.ip_encoding();
}
std::string CrossName(const pb::Cross& cross);
// The names of the columns that are not ignored.
std::vector<std::string> UsedColumns(const pb::Job& job);
void EraseIgnoredColumns(pb::Job& job);
// A number above 0 and at most 1.
std::optional<double> ParseFraction(const std::string& text);
// The bytes of "819MiB" or of "13x819MiB".
std::optional<uint64_t> ParseShares(const std::string& text);
bool SavesModel(const pb::Job& job);
// Whether checks change the model, and whether there are any. Training.patience says what a check is.
bool ChecksChangeTraining(const pb::Training& training);
bool MakesChecks(const pb::Training& training);
bool Decays(const pb::Training& training);

inline constexpr int kMaxRanks = 1024;

// With its escapes undone, unless they are malformed.
std::string SeparatorOf(const pb::Input& input);
bool TakesBytes(const pb::Input& input);
// Of the column with this name.
const std::string& TimeFormatOf(const pb::Job& job, const std::string& column);

}  // namespace tessera::engine
