// Turns a valid job's fields into the plain settings that the rest of the engine takes.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "engine/data/block_source.h"
#include "engine/features/schema.h"
#include "engine/model/model_spec.h"
#include "engine/plan/placement.h"
#include "proto/job.pb.h"

namespace tessera::engine {

enum class Part : uint8_t { kWide, kEmbedding, kDense };
inline constexpr std::array kParts = {Part::kWide, Part::kEmbedding, Part::kDense};

const char* PartName(Part part);
bool HasPart(const pb::Model& model, Part part);
pb::Optimizer& OwnOptimizer(pb::Training& training, Part part);
// The part's own fields over the shared ones, with a learning rate.
pb::Optimizer OptimizerOf(const pb::Training& training, Part part);

std::vector<int> HiddenLayers(const pb::Model& model);
std::string CrossName(const pb::Cross& cross);
// A number above 0 and at most 1.
std::optional<double> ParseFraction(const std::string& text);
// The bytes of "819MiB" or of "13x819MiB".
std::optional<uint64_t> ParseShares(const std::string& text);
bool SavesModel(const pb::Job& job);
// Whether checks change the model, and whether there are any. Training.patience says what a check is.
bool IsSteered(const pb::Training& training);
bool MakesChecks(const pb::Training& training);
bool Decays(const pb::Training& training);

TextOptions TextOptionsOf(const pb::Job& job);
BlockSizes BlockSizesOf(const pb::Input& input);
ReadOrder TrainingOrderOf(const pb::Job& job);
Holdout HoldoutOf(const pb::Job& job, Holdout::Side side);

// `job` has everything inferred filled in.
absl::StatusOr<ModelSpec> ModelSpecOf(const pb::Job& job, const IpRangeTables& ranges);
// One for each table.
absl::StatusOr<std::vector<PlacementWish>> PlacementWishesOf(const pb::Machine& machine,
                                                             const FeatureSchema& features);

}  // namespace tessera::engine
