#include "engine/features/feature_type.h"

namespace tessera::engine {

extern const FeatureType kNumericType, kCategoricalType, kMultiType, kWeightedType, kIpType;

std::span<const FeatureType* const> FeatureTypes() {
  static constexpr std::array kTypes = {&kNumericType, &kCategoricalType, &kMultiType, &kWeightedType,
                                        &kIpType};
  return kTypes;
}

const FeatureType& TypeOf(const pb::Column& column) {
  static constexpr FeatureType kNone{pb::Column::IGNORE};
  for (const FeatureType* type : FeatureTypes()) {
    if (column.has_type() && type->type == column.type()) return *type;
  }
  return kNone;
}

}  // namespace tessera::engine
