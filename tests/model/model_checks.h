// Models, batches and comparisons that the tests of one rank and of several share.
#pragma once

#include <vector>

#include "tests/model/model_rig.h"

namespace tessera::engine::test {

using Batches = std::vector<std::vector<Example>>;

// Two single tables, one of them wide only; a summed bag; and a narrower, averaged one.
ModelSpec Spec(int width, Rule rule = Rule::kAdagrad);
// A product of three, a plain table and a sum of two; and a product of two bags.
ModelSpec BlendedSpec(int width);
// Each kind of deep part, by name.
std::vector<std::pair<std::string, ModelSpec>> InteractingSpecs(int width);
// The same model with the softmax loss.
ModelSpec WithClasses(ModelSpec spec, int classes);
Batches RandomBatches(const ModelSpec& spec, const std::vector<int>& sizes);
// Gives the keys of all bags weights from -2 to 2, among them 0 and 1.
Batches WithKeyWeights(const ModelSpec& spec, Batches batches);

// Trains on all batches but the last, which is only scored, and compares every result and then every weight.
void ExpectLikeReference(const Worker& worker, const ModelSpec& spec, const Batches& batches,
                         const std::vector<TablePlacement>& placements = {});
// One step of SGD at rate 1 subtracts the gradient, which is compared with the slope of the reference's loss.
void ExpectGradientsAreSlopes(const Worker& worker, ModelSpec spec, const std::vector<Example>& batch);
// ExpectLikeReference with weighted bags whose tables lie in tiers, down to a file in `directory`.
void ExpectWeightsWorkInTiers(const Worker& worker, Placement placement, const std::string& directory);
// And with exact tables, where the keys without a row drop out of the middle of their bags.
void ExpectWeightsWorkInExactTables(const Worker& worker);

}  // namespace tessera::engine::test
