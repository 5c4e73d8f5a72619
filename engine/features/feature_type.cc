#include "engine/features/feature_type.h"

namespace tessera::engine {

extern const FeatureType kNumericType, kCategoricalType, kMultiType, kWeightedType, kIpType, kTimeType,
    kVectorType, kTextType;

std::span<const FeatureType* const> FeatureTypes() {
  static constexpr std::array kTypes = {&kTimeType,   &kIpType,       &kNumericType, &kCategoricalType,
                                        &kVectorType, &kWeightedType, &kMultiType,   &kTextType};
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
